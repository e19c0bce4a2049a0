"""One view of the loop, summed up. The status, the dashboard, explanations and metrics all read this, and so agree."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from autoscaler.api.never_met import never_met
from autoscaler.api.nodes import NodeReport
from autoscaler.api.requests import describe_requests
from autoscaler.api.waiting import Waiting, waiting_work
from autoscaler.control.decision import RequestState
from autoscaler.control.loop import Loop
from autoscaler.control.problems import problems_by_topic
from autoscaler.model.demand import Kind, Request
from autoscaler.model.values import format_duration, plural


class Overview:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.view = loop, loop.view
        self.now, self.paused = loop.clock.now(), loop.overrides.paused
        self.report = NodeReport(loop, self.view)
        self.problems_by_topic = problems_by_topic(self.view, self.now)
        self.problems = [message for messages in self.problems_by_topic.values() for message in messages]
        self.is_stale = self.now - self.view.at > self.view.stale_after
        self.has_config_error = "config-error" in self.view.messages

    @cached_property
    def waiting(self) -> list[Waiting]:
        return waiting_work(self.loop, self.view)

    @cached_property
    def requests(self) -> list[tuple[Request, dict[str, Any]]]:
        return describe_requests(self.loop, self.view)

    @cached_property
    def never_met(self) -> dict[str, str]:
        """By name, the stuck requests that the limits can never allow, each with the reason."""
        held_back = (each for each, told in self.requests if told["stuck"] and told["state"] is RequestState.WAITING)
        return never_met(self.loop, self.view, held_back)

    @cached_property
    def stuck(self) -> dict[str, int]:
        """What nothing is on its way for, by kind: a count of requests, and of bundles for the other kinds."""
        counts = dict.fromkeys(map(str, Kind), 0)
        for entry in self.waiting:
            counts[entry.kind] += entry.stuck
        counts[Kind.REQUEST] = sum(described["stuck"] for _, described in self.requests)
        return counts

    @property
    def unknown_because(self) -> str:
        """Why more may be waiting than the loop knows of. Empty if it sees all."""
        view, seen = self.view, self.view.cluster.observation
        if not view.ticks:
            return "the loop has not finished a tick yet"
        if self.is_stale:
            return f"the last tick ended {format_duration(self.now - view.at)} ago"
        if seen is None:
            return "the engine is silent"
        return seen.missing_demand or ("the engine has not reported yet" if seen.unheard else "")

    def headline(self) -> dict[str, str]:
        """The state is that of the first finding, and the text has them all."""
        findings = list(self._findings())
        return {"state": findings[0][0], "text": " ".join(text for _, text in findings)}

    def _findings(self) -> Iterator[tuple[str, str]]:
        if count := len(self.problems):
            yield "failing", f"There {'is' if count == 1 else 'are'} {plural(count, 'problem')}."
        if self.loop.dry_run:
            yield "dry run", "This is a dry run, which changes nothing."
        if self.paused:
            until = "" if self.loop.dry_run else " until you run `autoscaler resume`"
            yield "paused", f"The loop is paused{until}; its nodes still cost money."
        stuck = _counted(self.stuck[Kind.REQUEST], sum(self.stuck.values()) - self.stuck[Kind.REQUEST])
        if stuck:
            yield "stuck", f"{stuck} stuck."
        if self.has_config_error:
            yield "config error", "The last edit of the config was refused."
        if cause := self.unknown_because:
            yield "unknown", f"What {'else ' if stuck else ''}is waiting is unknown: {cause}."
        elif not stuck:
            unmet = sum(described["state"] is not RequestState.MET for _, described in self.requests)
            waiting = _counted(unmet, sum(entry.count for entry in self.waiting))
            yield "running", f"{waiting} waiting, and nothing is stuck." if waiting else "Nothing is waiting."


def _counted(requests: int, bundles: int) -> str:
    """Such as "1 request and 2 bundles are", or nothing."""
    parts = [plural(count, noun) for count, noun in ((requests, "request"), (bundles, "bundle")) if count]
    return f"{' and '.join(parts)} {'is' if requests + bundles == 1 else 'are'}" if parts else ""
