"""The loop's figures for Prometheus, read from its view at each scrape."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from autoscaler.api.overview import Overview
from autoscaler.api.spending import describe_spot
from autoscaler.control.decision import RequestState
from autoscaler.control.loop import Loop
from autoscaler.model.amounts import CPU, GPU, MEMORY, Resources
from autoscaler.model.lifecycle import State
from autoscaler.planner.snapshot import Cause

METRICS_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PROVIDER_CALLS = ("launch", "lease", "list", "notices", "resolve", "terminate")
_ENGINE_CALLS = ("cordon", "drain", "observe", "report")
# Ray names resources after nodes and placement groups, and each name would be a new series.
_RESOURCES = (CPU, GPU, MEMORY)


def render_metrics(loop: Loop) -> bytes:
    return generate_latest(_Scrape(Overview(loop)))


@dataclass(frozen=True)
class _Scrape(Collector):
    overview: Overview

    def collect(self) -> Iterator[Metric]:
        yield from self._fleet()
        yield from self._costs()
        yield from self._demand()
        yield from self._health()

    def _fleet(self) -> Iterator[Metric]:
        view, report = self.overview.view, self.overview.report
        counts = Counter({(offer.type.name, State.READY): 0 for offer in view.snapshot.types})
        counts.update((node.type_name, node.state) for node in report.nodes)
        states = _values("state", (state for state in State if state is not State.GONE))
        meaning = f"The cluster's nodes, without the head. {states}"
        yield _family("nodes", meaning, ("type", "state"), counts.items())
        places = Counter((node.provider, node.offering.zone, node.offering.market) for node in report.nodes)
        meaning = "The same nodes, counted by where they were launched."
        yield _family("nodes_by_place", meaning, ("provider", "zone", "market"), places.items())
        sizes = [report.sizes(node) for node in report.nodes if node.state is State.READY]
        yield _by_resource("capacity", "The resources of the ready nodes.", Resources.total(all_ for all_, _ in sizes))
        meaning = "The resources in use on ready nodes. While the engine is silent, those that it last reported."
        yield _by_resource("used", meaning, Resources.total(used for _, used in sizes))
        if (most := view.config.settings.max_workers) is not None:
            yield _gauge("max_workers", "The config's `max_workers`. Absent if it is not set.", most)
        meaning = "Types that cannot be launched now, for example because they are out of stock or backing off."
        yield _gauge("unavailable_types", meaning, sum(offer.available == 0 for offer in view.snapshot.types))

    def _costs(self) -> Iterator[Metric]:
        view, report = self.overview.view, self.overview.report
        meaning = "What the nodes cost an hour, without the head and the prepaid, requested and queued nodes."
        yield _gauge("hourly_cost_dollars", meaning, view.hourly_cost)
        meaning = "What the requested and queued nodes will cost an hour once they start."
        yield _gauge("ordered_hourly_cost_dollars", meaning, report.ordered_hourly_cost)
        meaning = "The hourly list price of the prepaid nodes that are running."
        yield _gauge("prepaid_hourly_cost_dollars", meaning, report.prepaid_hourly_cost)
        meaning = (
            "How much less the spot nodes cost an hour than the same types on-demand, where both prices are known."
        )
        yield _gauge("spot_hourly_saving_dollars", meaning, describe_spot(view)["hourly_saving"])
        if view.head:
            meaning = "What the head costs an hour. Absent unless `autoscaler up` launched the head."
            yield _gauge("head_hourly_cost_dollars", meaning, view.head.price)
        if (most := view.config.settings.max_hourly_cost) is not None:
            yield _gauge("max_hourly_cost_dollars", "The config's `max_hourly_cost`. Absent if it is not set.", most)

    def _demand(self) -> Iterator[Metric]:
        overview, snapshot = self.overview, self.overview.view.snapshot
        bundles = [(each.shape, each.count) for each in snapshot.demand]
        bundles += [bundle for gang in snapshot.gangs for bundle in gang.bundles]
        yield _gauge("pending_bundles", "Bundles that are waiting in the engine.", sum(count for _, count in bundles))
        pending = Resources.total(shape.resources.times(count) for shape, count in bundles)
        yield _by_resource("pending_demand", "The resources that the pending bundles need.", pending)
        unplaced = dict.fromkeys(map(str, Cause), 0)
        for entry in overview.view.plan.unplaced:
            unplaced[entry.cause] += entry.count
        meaning = f"Bundles for which the last plan has no node, those of requests included. {_values('cause', Cause)}"
        yield _labelled("unplaced_bundles", meaning, "cause", unplaced)
        states = Counter(described["state"] for _, described in overview.requests)
        meaning = f"Requests that have not been cleared and have not expired. {_values('state', RequestState)}"
        meaning += " A request that only the limits rule out counts as `waiting`."
        yield _labelled("requests", meaning, "state", {state: states[state] for state in RequestState})
        meaning = "Work for which no node is on its way: a count of requests, or for the other kinds, of bundles."
        yield _labelled("stuck", f"{meaning} {_values('kind', overview.stuck)}", "kind", overview.stuck)
        meaning = "0 while work may be waiting unseen, such as when the engine is silent; otherwise 1."
        yield _gauge("demand_known", meaning, not overview.unknown_because)

    def _health(self) -> Iterator[Metric]:
        overview, view = self.overview, self.overview.view
        problems = {topic: len(messages) for topic, messages in overview.problems_by_topic.items()}
        yield _gauge(
            "healthy", "1 while there is no problem and `/healthz` answers 200; otherwise 0.", not overview.problems
        )
        meaning = "The problems that `autoscaler status` lists: faults that cost money or block work."
        yield _labelled("problems", meaning, "topic", problems)
        yield _gauge("paused", "1 while the loop is paused; otherwise 0.", overview.paused)
        meaning = "1 while the last edit of the config is refused; otherwise 0."
        yield _gauge("config_error", meaning, overview.has_config_error)
        yield _gauge("tick_duration_seconds", "How long the last tick took.", view.tick_seconds)
        yield _gauge("last_tick_timestamp_seconds", "When the last tick ended, as Unix time.", view.at)
        yield CounterMetricFamily("autoscaler_ticks", "Ticks since the loop started.", view.ticks)
        for role, calls in (("provider", _PROVIDER_CALLS), ("engine", _ENGINE_CALLS)):
            meaning = f"Calls to the {role} that failed or were refused since the loop started."
            errors = CounterMetricFamily(f"autoscaler_{role}_errors", meaning, labels=["call"])
            for call in calls:
                errors.add_metric([call], view.call_errors.get(call, 0))
            yield errors


def _values(label: str, values: Iterable[str]) -> str:
    *first, last = (f"`{value}`" for value in values)
    return f"The {label} is {', '.join(first)} or {last}."


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"autoscaler_{name}", meaning, float(value))


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    return _family(name, meaning, (label,), (((key,), value) for key, value in values.items()))


def _family(name: str, meaning: str, labels: Sequence[str], values: Iterable[tuple[Sequence[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"autoscaler_{name}", meaning, labels=labels)
    for keys, value in values:
        family.add_metric([key.encode(errors="replace").decode() for key in keys], value)
    return family


def _by_resource(name: str, meaning: str, amounts: Resources) -> Metric:
    plain = amounts.plain()
    return _labelled(name, f"{meaning} Memory is in bytes.", "resource", {key: plain.get(key, 0) for key in _RESOURCES})
