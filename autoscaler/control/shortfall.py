"""Logs what the plan wants and is not getting."""

from collections.abc import Mapping

from autoscaler.control.journal import Journal
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Kind
from autoscaler.model.values import format_price
from autoscaler.planner.snapshot import Plan, Unplaced

_MOST_LINES = 20


def describe_unplaced(entry: Unplaced) -> str:
    what = f"{entry.count} x {entry.shape}" if entry.shape else "all bundles"
    whose = {Kind.DEMAND: "", Kind.HEADROOM: " of headroom"}.get(entry.kind, f" of {entry.kind} {entry.name}")
    return f"{what}{whose}: {entry.reason}"


def log_shortfall(journal: Journal, plan: Plan, awaited: Mapping[str, str]) -> None:
    """A line appears when a shape begins to wait or the cause changes, not whenever its count does."""
    lines = [
        (f"{entry.kind} {entry.name} {entry.shape} {entry.cause}", f"cannot place {describe_unplaced(entry)}")
        for entry in plan.unplaced[:_MOST_LINES]
    ]
    if len(plan.unplaced) > _MOST_LINES:
        lines.append(
            ("more", f"cannot place {len(plan.unplaced) - _MOST_LINES:,} more shapes; see `autoscaler status`")
        )
    journal.standing("unplaced", lines)
    wanted = {launch.type_name for launch in plan.launch}.intersection(awaited)
    journal.standing("spot-wait", [(name, f"waiting for spot {name}") for name in sorted(wanted)], warning=False)


def log_dry_run(journal: Journal, plan: Plan, types: Mapping[str, InstanceType]) -> None:
    launches = [
        f"would launch {launch.count} x {launch.type_name} at "
        f"{format_price(types[launch.type_name].offerings[0].price)} each for {launch.reason}"
        for launch in plan.launch
    ]
    drains = [(ending.node_id, f"would drain {ending.node_id}: {ending.reason}") for ending in plan.terminate]
    journal.standing("dry-run", [*((line, line) for line in launches), *drains], warning=False)
