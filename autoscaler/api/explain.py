"""Answers "why?" for a request, a gang, a node, a type or a shape."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autoscaler.api.catalogue import describe_type
from autoscaler.api.gone import LAST_EVENTS_OF_A_NODE, without_log
from autoscaler.api.overview import Overview
from autoscaler.api.shape_query import agrees, is_same, parse_shape, without_count
from autoscaler.api.status import describe_event
from autoscaler.api.waiting import Waiting, held_up
from autoscaler.control.costs import is_estimate, spot_saving
from autoscaler.control.decision import RequestState
from autoscaler.control.loop import Loop
from autoscaler.control.records import Event, Node
from autoscaler.model.amounts import format_amount
from autoscaler.model.bounds import describe_bound
from autoscaler.model.catalogue import Market
from autoscaler.model.demand import Kind, Request, Shape, counted, describe_bundles
from autoscaler.model.errors import did_you_mean, shown
from autoscaler.model.lifecycle import SERVING
from autoscaler.model.values import format_duration, format_price, plural
from autoscaler.planner.planning import why_never
from autoscaler.planner.snapshot import Buyable
from autoscaler.planner.unplaced import describe_unplaced

_MOST_EVENTS, _MOST_SHAPES, _MOST_LINES = 10, 10, 5
_EVENTS_SEARCHED_FOR_HINTS = 500
_TOPICS_OF_THE_WHOLE_LOOP = ("loop", "ledger", "engine", "provider", "ownership", "lease", "slow-call", "over-budget")

Fact = tuple[str, str]  # a label, and a sentence


@dataclass(frozen=True)
class Explanation:
    kind: str
    name: str
    summary: str
    facts: Sequence[Fact] = ()
    events: Sequence[Event] = ()

    def plain(self, quotes_logs: bool = True) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "name": self.name,
            "summary": self.summary,
            "facts": [{"label": label, "text": text} for label, text in self.facts if text],
            "events": [describe_event(event, quotes_logs) for event in self.events],
        }


def explain(loop: Loop, name: str) -> list[Explanation]:
    """A request may share its name with a type, so there can be several answers. Raises BadInput for a bad amount."""
    overview = Overview(loop)
    inquiry = _Inquiry(overview, name.strip())
    present = [*inquiry.requests(), *inquiry.nodes(), *inquiry.head(), *inquiry.types(), *inquiry.pending()]
    found = present or list(inquiry.past()) or list(inquiry.shapes())
    return [_with_problems(each, overview) for each in found]


def _with_problems(explanation: Explanation, overview: Overview) -> Explanation:
    """Those that name the subject or hinder the whole loop come first. The others are only counted."""
    names_it = re.compile(rf"(?<![\w.-]){re.escape(explanation.name)}(?![\w.-])").search
    told = [
        ("problem", problem)
        for topic, problems in overview.problems_by_topic.items()
        for problem in problems
        if topic in _TOPICS_OF_THE_WHOLE_LOOP or names_it(problem)
    ]
    rest = len(overview.problems) - len(told)
    elsewhere = f"the cluster has {plural(rest, 'other problem')}, which `autoscaler status` lists" if rest else ""
    return replace(explanation, facts=(*told, *explanation.facts, ("elsewhere", elsewhere)))


def unknown_name(loop: Loop, name: str) -> str:
    snapshot = loop.view.snapshot
    known = {
        *loop.requests.all(),
        *(request.name for request in snapshot.requests),
        *(gang.name for gang in snapshot.gangs),
        *(node.id for node in loop.view.nodes),
        *(offer.type.name for offer in snapshot.types),
        *(event.subject for event in loop.ledger.events(_EVENTS_SEARCHED_FOR_HINTS)),
    }
    hint = did_you_mean(name, known) or "; `autoscaler status` lists them, and a shape is written as CPU=4,GPU=1"
    return f"no request, node, type or shape is called {shown(name)}{hint}"


class _Inquiry:
    def __init__(self, overview: Overview, name: str) -> None:
        self._overview, self._name, self._view = overview, name, overview.view
        self._loop = loop = overview.loop
        self._report, self._waiting = overview.report, overview.waiting
        self._held_up = held_up(loop, self._view)
        events = loop.ledger.events(5 * _MOST_EVENTS, subject=name) if name else []
        self._request_events = [event for event in events if event.kind == "request"][-_MOST_EVENTS:]
        self._other_events = [event for event in events if event.kind != "request"][-_MOST_EVENTS:]

    def requests(self) -> Iterator[Explanation]:
        for request, described in self._overview.requests:
            if request.name == self._name:
                facts = list(self._request_facts(request, described))
                yield Explanation("request", request.name, self._progress(described), facts, self._request_events)

    def _progress(self, request: dict[str, Any]) -> str:
        state = RequestState.IMPOSSIBLE if request["name"] in self._overview.never_met else request["state"]
        return f"{state}: {request['reason']}"

    def _request_facts(self, request: Request, described: dict[str, Any]) -> Iterator[Fact]:
        view, whose = self._view, (Kind.REQUEST, request.name)
        yield "asks for", f"{describe_bundles(request.bundles, _MOST_SHAPES)}, at priority {request.priority}"
        if described["source"] == "engine":
            yield "lasts", "for as long as the engine reports it"
        elif described["ttl"] is None:
            yield "lasts", "until it is cleared"
        else:
            yield "lasts", f"for {format_duration(described['expires_in_s'])} more, unless it is renewed"
        short = [entry for entry in view.plan.unplaced if (entry.kind, entry.name) == whose]
        yield from (("cannot place", describe_unplaced(entry)) for entry in short[:_MOST_LINES])
        if reason := self._overview.never_met.get(request.name):
            yield "can never be met", f"even with the cluster to itself, {reason}"
        yield "what to do", described["remedy"]
        for launch in view.plan.launch:
            if any((hold.kind, hold.name) == whose for hold in launch.holds):
                obstacle = self._held_up.get(launch.type_name)
                yield "to launch", f"{launch.count} x {launch.type_name}" + (f" ({obstacle})" if obstacle else "")
        placed = view.plan.placed.items()
        yield from self._node_facts(key for key, holds in placed if any((h.kind, h.name) == whose for h in holds))

    def _node_facts(self, node_ids: Iterable[str]) -> Iterator[Fact]:
        wanted = set(node_ids)
        nodes = [node for node in self._report.nodes if node.id in wanted]
        yield "nodes", _describe_nodes(nodes)
        if others := sum(not node.owned and node.id in wanted for node in self._view.snapshot.nodes):
            yield "other nodes", f"{others} that this loop did not launch"
        yield from _purchases(nodes)

    def nodes(self) -> Iterator[Explanation]:
        for node in self._report.nodes:
            if node.id == self._name:
                leaving = " (leaving)" * (node.state in SERVING and self._report.is_leaving(node))
                summary = f"{node.type_name}, {node.state}{leaving}: {self._report.why_up(node)}"
                yield Explanation("node", node.id, summary, list(self._facts_of(node)), self._other_events)
        for other in self._view.snapshot.nodes:
            if other.id == self._name and not other.owned:
                summary = "this loop did not launch it: it counts as capacity, and is never terminated"
                yield Explanation("node", other.id, summary, [("has", str(other.total)), ("free", str(other.free))])

    def head(self) -> Iterator[Explanation]:
        if (head := self._view.head) and self._name in ("head", head.id):
            summary = f"{head.type_name}, {head.state}: `autoscaler up` launched it, and `autoscaler down` ends it"
            price = format_price(head.price) if head.price else "an unknown amount (set head.price)"
            facts = [("costs", f"{price}, which counts toward no limit"), ("private address", head.private_address)]
            yield Explanation("head", head.id, summary, facts)

    def _facts_of(self, node: Node) -> Iterator[Fact]:
        total, used = self._report.sizes(node)
        member = self._view.cluster.members.get(node.id)
        yield "launched for", node.bought.text
        yield "next best", node.runner_up
        yield "meant to hold", describe_bundles(counted((hold.shape, hold.count) for hold in node.holds))
        yield "provider", node.provider if len(self._loop.providers) > 1 else ""
        yield from self._costs_of(node)
        shares = (
            f"{name} {format_amount(name, used.get(name, 0))} of {format_amount(name, amount)}"
            for name, amount in sorted(total.items())
        )
        in_use = "in use" if self._view.cluster.observation else "last seen in use"
        yield in_use if self._loop.engine else "held by requests", ", ".join(shares)
        yield "runs", describe_bundles(member.running) if member else ""
        yield "replaces", ", ".join(node.replaces)
        for saving in self._view.decision.memory.savings:
            if node.id in saving.node_ids:
                yield "could save", f"{format_price(saving.dollars_an_hour)}: {saving.description}"

    def _costs_of(self, node: Node) -> Iterator[Fact]:
        catalogue, seconds = self._view.cluster.catalogue, node.billed_for(self._view.at)
        price = "an estimated " * is_estimate(node, catalogue) + f"{format_price(node.offering.price)}, {node.offering}"
        if not node.is_billed:
            yield "costs", f"nothing yet; once it starts, {price}"
            return
        yield "costs", f"{price}; about ${node.offering.price * seconds / 3600:,.2f} in {format_duration(seconds)}"
        if node.offering.market is not Market.SPOT:
            return
        if (saving := spot_saving(node, catalogue)) is None:
            yield "spot saves", "an unknown amount: the spot or on-demand price of its type is missing or estimated"
        else:
            yield "spot saves" if saving >= 0 else "spot adds", f"{format_price(abs(saving))} against on-demand"

    def types(self) -> Iterator[Explanation]:
        for offer in self._view.snapshot.types:
            if offer.type.name == self._name:
                nodes = [node for node in self._report.nodes if node.type_name == self._name]
                facts = list(self._type_facts(offer, nodes))
                yield Explanation("type", self._name, self._type_summary(offer, nodes), facts, self._other_events)

    def _type_summary(self, offer: Buyable, nodes: Sequence[Node]) -> str:
        kind, up = offer.type, [node for node in nodes if node.is_billed]
        about = "about " * any(is_estimate(node, self._view.cluster.catalogue) for node in up)
        fleet = f"{len(up):,} up at {about}{format_price(sum(n.offering.price for n in up))}" if up else "none is up"
        fleet += f", and {len(nodes) - len(up):,} not started yet" if len(nodes) > len(up) else ""
        if obstacle := offer.why_not or self._held_up.get(kind.name):
            return f"{fleet}; launches are held back: {obstacle}"
        if kind.max_workers is not None and len(nodes) >= kind.max_workers:
            return f"{fleet}; it is at its {describe_bound('max_workers', kind.max_workers)}"
        if kind.dedicated:
            return f"{fleet}; it is dedicated, and so launched only for work that needs it"
        return f"{fleet}; it is launched when it is the cheapest way to hold waiting work"

    def _type_facts(self, offer: Buyable, nodes: Sequence[Node]) -> Iterator[Fact]:
        kind, described = offer.type, describe_type(offer.type)
        sources = described["resource_sources"]
        yield "has", ", ".join(f"{key} {format_amount(key, kind.resources[key])} ({sources[key]})" for key in sources)
        yield from (("costs", each) for each in _prices(described["offerings"]))
        yield "labels", ", ".join(f"{key}={value}" for key, value in kind.labels.items())
        most = "no max_workers" if kind.max_workers is None else f"max_workers {kind.max_workers}"
        yield "limits", f"min_workers {kind.min_workers}, {most}"
        yield "nodes", _describe_nodes(nodes)
        yield from _purchases(nodes)

    def pending(self) -> Iterator[Explanation]:
        return (self._of_waiting(entry) for entry in self._waiting if entry.name == without_count(self._name))

    def shapes(self) -> Iterator[Explanation]:
        """The pending shapes that were asked for, or else those that agree with what was given of them."""
        asked = parse_shape(self._name)
        if asked is None:
            return
        for matches in (is_same, agrees):
            if found := [each for each in self._waiting if any(matches(asked, shape) for shape, _ in each.bundles)]:
                yield from map(self._of_waiting, found[:_MOST_SHAPES])
                return
        snapshot = self._view.snapshot
        facts = [
            (f"request {request.name}", f"asks for it, and is {self._progress(described)}")
            for request, described in self._overview.requests
            if any(agrees(asked, shape) for shape, _ in request.bundles)
        ][:_MOST_LINES]
        facts.append(("could never be placed", why_never(snapshot, Request("", ((asked, 1),))) or ""))
        facts.append(("unknown", unknown := self._overview.unknown_because))
        summary = "the loop cannot tell whether such work is pending" if unknown else "no pending work has this shape"
        yield Explanation("shape", str(asked), summary, [*facts, self._fitting(asked)])

    def _of_waiting(self, entry: Waiting) -> Explanation:
        facts = [(f"{count:,} waiting", reason) for reason, count in entry.reasons.items()]
        facts.append(("what to do", entry.remedy))
        if entry.kind is Kind.GANG:
            facts.append(("needs at once", describe_bundles(entry.bundles, _MOST_SHAPES)))
        else:
            facts.append(self._fitting(entry.bundles[0][0]))
        outlook = f"{entry.stuck:,} stuck" if entry.stuck else "none is stuck"
        kind = "shape" if entry.kind is Kind.DEMAND else entry.kind
        return Explanation(
            kind, entry.name, f"{entry.count:,} pending; {outlook}", [*facts, *self._node_facts(entry.node_ids)]
        )

    def _fitting(self, shape: Shape) -> Fact:
        offers = [each for each in self._view.snapshot.types if each.type.could_hold(shape)]
        offers.sort(key=lambda offer: offer.price)
        return "fits", _some([f"{offer.type.name} at {format_price(offer.price)}" for offer in offers])

    def past(self) -> Iterator[Explanation]:
        if events := self._request_events:
            yield Explanation("request", self._name, f"it has ended: {events[-1].message}", (), events)
        if events := self._other_events:
            if any(event.kind.startswith("launch") or event.kind == "size" for event in events):
                yield Explanation("type", self._name, "it is no longer in the config", (), events)
            else:
                last = [event for event in events if event.kind in LAST_EVENTS_OF_A_NODE] or events
                yield Explanation("node", self._name, f"gone: {without_log(last[-1]).message}", (), events)


def _describe_nodes(nodes: Sequence[Node]) -> str:
    counts = Counter((node.type_name, node.state) for node in nodes)
    groups = ", ".join(f"{count:,} x {name} {state}" for (name, state), count in counts.most_common())
    return f"{groups} ({_some([node.id for node in nodes])})" if nodes else ""


def _prices(offerings: Sequence[dict[str, Any]]) -> list[str]:
    """A line for each price and market, with the zones that have it."""
    zones: dict[str, dict[str, None]] = {}
    for each in offerings:
        line = f"{format_price(each['price'])} ({each['price_source']}), {each['market']}"
        zones.setdefault(line, {})[each["zone"]] = None
    return [f"{line} in {_some(list(where))}" if all(where) else line for line, where in zones.items()]


def _purchases(nodes: Sequence[Node]) -> Iterator[Fact]:
    """A reason counts the bundles of one launch, so launches are not added up."""
    launches = Counter((node.token, node.type_name, node.bought.text, node.runner_up) for node in nodes)
    alike = Counter((count, *launch[1:]) for launch, count in launches.items())
    for count, type_name, reason, runner_up in sorted(alike, key=lambda each: -each[0] * alike[each])[:_MOST_LINES]:
        times = alike[count, type_name, reason, runner_up]
        yield "launched", f"{count:,} x {type_name}{f' in each of {times:,} launches' * (times > 1)} for {reason}"
        yield "next best", runner_up


def _some(items: Sequence[str]) -> str:
    rest = len(items) - _MOST_LINES
    return ", ".join(items[:_MOST_LINES]) + (f" and {rest:,} more" if rest > 0 else "")
