"""The lasting messages of a tick. Whatever costs money or blocks work is a problem, and fails health."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from autoscaler.control.calls import Calls
from autoscaler.control.decide.replacement import budget_after
from autoscaler.control.decision import Decision, Gate
from autoscaler.control.snapshot import ClusterSnapshot
from autoscaler.control.state import ClusterState
from autoscaler.control.view import View
from autoscaler.model.bounds import describe_bound
from autoscaler.model.demand import Kind
from autoscaler.model.lifecycle import ON_THE_WAY, State
from autoscaler.model.values import format_duration, format_price, plural
from autoscaler.planner.limits import Budget
from autoscaler.planner.snapshot import Cause
from autoscaler.planner.unplaced import describe_unplaced

PROBLEM_TOPICS = (
    *("loop", "ledger", "engine", "provider", "ownership", "lease", "types", "refused", "slow-call", "unanswered"),
    *(
        "notices",
        "cordon",
        "drain-failed",
        "terminate-failed",
        "stuck",
        "unlisted",
        "silent",
        "adopted",
        "over-budget",
        "blocked",
    ),
)
_SLOW_AFTER, _STUCK_AFTER, _LONGEST_TRIAL = 60.0, 900.0, 1800.0
_MOST_LINES = 20


def problems_by_topic(view: View, now: float) -> dict[str, tuple[str, ...]]:
    problems = {topic: view.messages.get(topic, ()) for topic in PROBLEM_TOPICS}
    if (stalled_for := now - view.at) > view.stale_after:
        problems["loop"] += (f"no tick has finished for {stalled_for:.0f}s",)
    return problems


def report(
    state: ClusterState,
    cluster: ClusterSnapshot,
    decision: Decision,
    calls: Calls,
    before: Mapping[str, tuple[str, ...]],
    dry_run: bool,
) -> None:
    journal = state.journal
    for topic, message in _troubles(state, cluster, decision, calls):
        journal.trouble(topic, message)
    blocked = list(_blocked(cluster, decision, state.availability.failures()))
    is_trying = not dry_run and bool(decision.orders or cluster.open_orders)
    if is_trying and not blocked and all(node.since < cluster.now for node in state.fleet.in_state(State.BOOTING)):
        # Another try is no proof that the trouble is over.
        blocked = [("", message) for message in before.get("blocked", ())[:1]]
    journal.lasting("blocked", blocked[:_MOST_LINES], logged=False)
    journal.lasting(
        "refused", ((each, each) for each in state.availability.refusals.misconfigured()[:_MOST_LINES]), logged=False
    )
    # A line appears when a shape begins to wait or the cause changes, not whenever its count does.
    unplaced = decision.plan.unplaced
    lines = [
        (f"{e.kind} {e.name} {e.shape} {e.cause}", f"cannot place {describe_unplaced(e)}")
        for e in unplaced[:_MOST_LINES]
    ]
    if len(unplaced) > _MOST_LINES:
        lines.append(("more", f"cannot place {len(unplaced) - _MOST_LINES:,} more shapes; see `autoscaler status`"))
    journal.lasting("unplaced", lines)
    awaited = [name for name in decision.held_up if cluster.offers.choices[name].awaited]
    journal.notes("spot-wait", [f"waiting for spot {name}" for name in sorted(awaited)], warning=False)
    kept = decision.kept_from_spot.items()
    journal.notes(
        "spot-return", [f"{name} cannot return to spot, as a new node must start first: {why}" for name, why in kept]
    )
    pace = f"each is replaced once it is idle, {state.settings.max_replacing} at a time"
    outdated = [
        (name, f"{plural(n, 'node')} of {name} outdated by an edit: {pace}") for name, n in decision.outdated.items()
    ]
    journal.lasting("drift", outdated, warning=False)
    paused = decision.drift_paused.items()
    journal.notes("rollout", [f"replacing the outdated nodes of {name} is paused: {why}" for name, why in paused])
    if dry_run:
        journal.lasting("dry-run", _would_do(cluster, decision), warning=False)


def _would_do(cluster: ClusterSnapshot, decision: Decision) -> Iterator[tuple[str, str]]:
    for new in decision.orders:
        yield new.why.text, f"would launch {new.why.text}"
    for order in (each.order for each in cluster.unanswered if each.order.token in decision.resend):
        yield order.token, f"would send the launch of {order.count} x {order.type_name} again"
    for node_id, action, why in decision.disruptions:
        yield f"{action} {node_id}", f"would {action} {cluster.nodes[node_id]}: {why.text}"


def _troubles(
    state: ClusterState, cluster: ClusterSnapshot, decision: Decision, calls: Calls
) -> Iterator[tuple[str, str | None]]:
    now, fleet = cluster.now, state.fleet
    yield "cordon", _about(list(state.removals.failed_cordons.values()), "a cordon could not be set or lifted")
    yield "drain-failed", _about(list(state.removals.failed_drains.values()), "a drain failed, and is tried again")
    slow = [call.lane for _, call in calls.open.values() if now >= call.started_at + _SLOW_AFTER]
    yield "slow-call", _about(sorted({*slow} - {"resolve"}), f"no answer for {format_duration(_SLOW_AFTER)} to a call")
    unanswered = [
        f"{len(each.waiting)} x {each.order.type_name}"
        for token, each in fleet.orders.items()
        if each.attempts > 1 or token in cluster.hung_orders or each.is_expired(now)
    ]
    yield "unanswered", _about(unanswered, "launches have no answer, and count toward the limits meanwhile")
    stuck = [str(node) for node in fleet.in_state(State.TERMINATING) if now >= node.since + _STUCK_AFTER]
    trials = (each for one in state.providers.values() for each in one.ownership.trials)
    left = [each.id for each in trials if each.launched_at is not None and now >= each.launched_at + _LONGEST_TRIAL]
    yield (
        "stuck",
        _about(stuck, f"an instance still exists {format_duration(_STUCK_AFTER)} after it was terminated")
        or _about(left, f"an instance of `autoscaler trial` has run for {format_duration(_LONGEST_TRIAL)}"),
    )
    disputed = [node for each in state.providers.values() for node in each.listing.disputed]
    yield "unlisted", _about(disputed, "the engine lists a node that the provider does not")
    overdue = now - min(_SLOW_AFTER, cluster.settings.silence_timeout / 2) if cluster.observation else -math.inf
    silent = [n for n in fleet.unsteady.values() if n.silent_since is not None and n.silent_since <= overdue]
    silent = [node for node in silent if node.state is State.READY and not node.leaving]
    names = [f"{node}{', unless it stays protected' * (node.id in cluster.protected)}" for node in silent]
    yield "silent", _about(names, "the engine no longer lists a node, which goes at silence_timeout")
    adopted = [node_id for node_id, (_, gate) in decision.deferred.items() if gate is Gate.ADOPTED]
    yield (
        "adopted",
        _about(adopted, "no adopted node has joined; they may hold work, so `drain` or `down` must end them"),
    )
    unusable = [f"{name} ({cause})" for name, cause in cluster.catalogue.unusable.items()]
    yield "types", _about(unusable, "types cannot be launched, and are tried again")
    over = ""
    if cluster.settings.max_hourly_cost is not None:
        staying = [node for node in fleet.nodes.values() if node.state not in (State.DRAINING, State.TERMINATING)]
        budget = Budget(decision.snapshot, ())
        budget.add("", sum([node.offering.price for node in staying]), 1)
        if excess := budget.over_cost_limit():
            over = f"at {format_price(budget.price)} {excess}; nothing more is launched"
    yield "over-budget", over


def _blocked(cluster: ClusterSnapshot, decision: Decision, failures: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    snapshot = decision.snapshot
    for entry in decision.plan.unplaced:
        if entry.cause is Cause.UNAVAILABLE and entry.kind is not Kind.HEADROOM:
            yield "work", f"nothing can be launched for {describe_unplaced(entry)}"
            break
    watched = [offer for offer in snapshot.types if offer.type.min_workers or offer.type.name in failures]
    if not watched:
        return
    serving = Counter([node.type_name for node in snapshot.nodes if node.serving and node.owned])
    budget, on_trial = (
        budget_after(snapshot, decision.plan),
        {n.type_name for n in snapshot.nodes if n.state in ON_THE_WAY},
    )
    is_freeing = budget.existing.total() > serving.total()
    serving += budget.bought
    for offer in watched:
        name, minimum = offer.type.name, offer.type.min_workers
        if name in failures and (offer.available == 0 or name in on_trial or name in budget.bought):
            yield name, f"nodes of {name} fail: the last one {failures[name].partition(chr(10))[0]}"
        elif serving[name] < minimum and (offer.why_not or not is_freeing):
            wanted = describe_bound("min_workers", minimum)
            yield name, f"{name} has {serving[name]} of its {wanted}: {budget.obstacle(offer)[1]}"


def _about(subjects: list[str], trouble: str) -> str | None:
    return f"{trouble}: {_some(subjects)}" if subjects else None


def _some(items: list[str]) -> str:
    return ", ".join(items[:3]) + (f" and {len(items) - 3:,} more" if len(items) > 3 else "")
