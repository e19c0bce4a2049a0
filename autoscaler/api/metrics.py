"""The loop's figures for Prometheus, read from its view at each scrape."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from autoscaler.api.nodes import NodeReport
from autoscaler.api.status import describe_requests
from autoscaler.control.decision import RequestState
from autoscaler.control.loop import Loop
from autoscaler.control.view import View
from autoscaler.model.amounts import CPU, GPU, MEMORY, Resources
from autoscaler.model.lifecycle import State
from autoscaler.planner.snapshot import Cause

METRICS_MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_PROVIDER_CALLS = ("launch", "lease", "list", "notices", "resolve", "terminate")
_ENGINE_CALLS = ("cordon", "drain", "observe", "report")
# Ray names resources after nodes and placement groups, and each name would be a new series.
_RESOURCES = (CPU, GPU, MEMORY)


def render_metrics(loop: Loop) -> bytes:
    return generate_latest(_Scrape(loop, loop.view))


@dataclass(frozen=True)
class _Scrape(Collector):
    loop: Loop
    view: View

    def collect(self) -> Iterator[Metric]:
        yield from self._fleet()
        yield from self._demand()
        yield from self._health()

    def _fleet(self) -> Iterator[Metric]:
        view, report = self.view, NodeReport(self.loop, self.view)
        counts = Counter({(offer.type.name, State.READY): 0 for offer in view.snapshot.types})
        counts.update((node.type_name, node.state) for node in report.nodes)
        nodes = GaugeMetricFamily("autoscaler_nodes", "The cluster's own nodes.", labels=["type", "state"])
        for (name, state), count in counts.items():
            nodes.add_metric([name.encode(errors="replace").decode(), state], count)
        yield nodes
        sizes = [report.sizes(node) for node in report.nodes if node.state is State.READY]
        yield _by_resource("capacity", "What ready nodes have.", Resources.total(total for total, _ in sizes))
        yield _by_resource("used", "What is in use on ready nodes.", Resources.total(used for _, used in sizes))
        yield _gauge("hourly_cost_dollars", "What all nodes cost an hour.", view.hourly_cost)
        prepaid = sum(map(report.prepaid_price, report.nodes))
        yield _gauge("prepaid_hourly_cost_dollars", "The list price of the prepaid nodes that run.", prepaid)
        if view.head:
            yield _gauge("head_hourly_cost_dollars", "What the head costs an hour.", view.head.price)
        settings = view.config.settings
        if settings.max_hourly_cost is not None:
            yield _gauge("max_hourly_cost_dollars", "The config's max_hourly_cost.", settings.max_hourly_cost)
        if settings.max_workers is not None:
            yield _gauge("max_workers", "The config's max_workers.", settings.max_workers)
        unavailable = sum(offer.available == 0 for offer in view.snapshot.types)
        yield _gauge("unavailable_types", "Types that cannot be launched right now.", unavailable)

    def _demand(self) -> Iterator[Metric]:
        snapshot = self.view.snapshot
        bundles = [(each.shape, each.count) for each in snapshot.demand]
        bundles += [bundle for gang in snapshot.gangs for bundle in gang.bundles]
        yield _gauge("pending_bundles", "Bundles that wait in the engine.", sum(count for _, count in bundles))
        pending = Resources.total(shape.resources.times(count) for shape, count in bundles)
        yield _by_resource("pending_demand", "What the pending bundles need.", pending)
        unplaced = dict.fromkeys(map(str, Cause), 0)
        for entry in self.view.plan.unplaced:
            unplaced[entry.cause] += entry.count
        yield _labelled("unplaced_bundles", "Bundles for which nothing can be bought.", "cause", unplaced)
        states = Counter(described["state"] for _, described in describe_requests(self.loop, self.view))
        yield _labelled("requests", "Standing requests.", "state", {state: states[state] for state in RequestState})

    def _health(self) -> Iterator[Metric]:
        loop, view = self.loop, self.view
        problems = {topic: len(messages) for topic, messages in loop.problems_by_topic().items()}
        yield _gauge("healthy", "1 while /healthz answers 200.", not any(problems.values()))
        yield _labelled("problems", "What costs money or blocks work, as `status` lists it.", "topic", problems)
        yield _gauge("paused", "1 while the loop is paused.", loop.overrides.paused)
        yield _gauge("tick_duration_seconds", "How long the last tick took.", view.tick_seconds)
        yield _gauge("last_tick_timestamp_seconds", "When the last tick ended.", view.at)
        yield CounterMetricFamily("autoscaler_ticks", "Ticks since the start.", view.ticks)
        for role, calls in (("provider", _PROVIDER_CALLS), ("engine", _ENGINE_CALLS)):
            errors = CounterMetricFamily(f"autoscaler_{role}_errors", f"Failed calls to the {role}.", labels=["call"])
            for call in calls:
                errors.add_metric([call], view.call_errors.get(call, 0))
            yield errors


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"autoscaler_{name}", meaning, float(value))


def _labelled(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"autoscaler_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _by_resource(name: str, meaning: str, amounts: Resources) -> Metric:
    plain = amounts.plain()
    return _labelled(name, f"{meaning} Memory is in bytes.", "resource", {key: plain.get(key, 0) for key in _RESOURCES})
