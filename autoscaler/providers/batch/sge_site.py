"""How a Grid Engine site has defined its hosts, queues, resources and parallel environments."""

import contextlib
import math
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from autoscaler.control.ports.clock import Clock
from autoscaler.model.errors import AutoscalerError

ASK_AGAIN_AFTER = 900.0
_PROCESS_LIMIT = re.compile(r"[hs]_(vmem|rss|data)")


class Resource(NamedTuple):
    """A line of `qconf -sc`."""

    name: str
    requestable: str
    consumable: str

    @property
    def is_per_slot(self) -> bool:
        """Whether Grid Engine multiplies a request by the job's slots.

        It does for a plain consumable, and for a limit on processes unless that is consumed by the job or the host.
        A load value such as the stock mem_free is compared with the request as it stands.
        """
        return self.consumable == "YES" or (self.consumable == "NO" and bool(_PROCESS_LIMIT.fullmatch(self.name)))


class Site:
    """Some sites keep qconf from their users. Then each of these answers is empty, or the last one that was given."""

    def __init__(self, run: Callable[..., str], clock: Clock) -> None:
        self._run, self._clock = run, clock
        self._answers: dict[tuple[str, ...], tuple[str, float]] = {}

    def time_limits(self, queue: str) -> list[str]:
        return re.findall(r"(?m)^[hs]_rt\s+(\S+)", self._ask("qconf", "-sq", queue))

    def resources(self) -> Mapping[str, Resource]:
        """By name, and by shortcut."""
        rows = (line.split() for line in self._ask("qconf", "-sc").splitlines() if not line.startswith("#"))
        return {key: Resource(row[0], row[4].upper(), row[5].upper()) for row in rows if row[5:] for key in row[:2]}

    def allocation_rule(self, environment: str) -> str:
        found = re.search(r"(?m)^allocation_rule\s+(\S+)", self._ask("qconf", "-sp", environment))
        return found[1] if found else ""

    def largest_memory(self) -> float:
        """Of any host, in bytes. 0 where none is known."""
        sizes = re.findall(r"mem_total.>([0-9]+(?:\.[0-9]+)?)([KMGT])<", self._ask("qhost", "-xml"))
        return max((float(size) * 1024 ** ("KMGT".index(unit) + 1) for size, unit in sizes), default=0.0)

    def _ask(self, *arguments: str) -> str:
        now = self._clock.now()
        answer, asked_at = self._answers.get(arguments, ("", -math.inf))
        if now > asked_at + ASK_AGAIN_AFTER:
            with contextlib.suppress(AutoscalerError, OSError):
                answer = self._run(*arguments)
            self._answers[arguments] = answer, now
        return answer
