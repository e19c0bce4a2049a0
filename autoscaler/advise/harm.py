"""Ways in which a cheaper config could fail real work, and which its replay's bill and waits do not show."""

from collections.abc import Iterable

from autoscaler.config.cluster import Config
from autoscaler.planner.limits import Budget
from autoscaler.planner.snapshot import Buyable, Snapshot
from autoscaler.providers.batch.spec import JobSpec, spec_of
from autoscaler.sim.engine import Run


def crowded_out(config: Config) -> set[str]:
    """The types for which the minimums leave no room under the limits."""
    settings = config.settings
    offers = tuple(Buyable(kind, kind.price) for kind in config.types)
    limits = {key: getattr(settings, key) for key in ("max_workers", "max_hourly_cost", "max_resources")}
    budget = Budget(Snapshot(offers, **limits))
    for offer in offers:
        kind = offer.type
        budget.add(kind.name, 0.0, min(kind.min_workers, kind.prepaid))
        budget.add(kind.name, kind.price, max(0, kind.min_workers - kind.prepaid))
    others = (offer for offer in offers if not offer.type.min_workers and offer.type.max_workers != 0)
    return {offer.type.name for offer in others if budget.allowed(offer) < 1}


def count_overruns(config: Config, runs: Iterable[Run]) -> int:
    """Of the tasks that ran in a batch job whose wall time is shorter than they are."""
    wall_times = {
        kind.name: seconds
        for part in config.parts().values()
        if part.provider and isinstance(defaults := part.provider.settings, JobSpec)
        for kind in part.types
        if (seconds := spec_of(kind, type(defaults), defaults).walltime)
    }
    limited = (run for run in runs if run.worker.kind.name in wall_times)
    return len({run.job for run in limited if run.job.task.duration_s > wall_times[run.worker.kind.name]})
