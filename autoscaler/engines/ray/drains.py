"""Ray's two drains: one that a busy node refuses, and one that closes it to new work for good."""

import threading
import time
from collections.abc import Mapping, Sequence

from autoscaler.control.ports.clock import Clock
from autoscaler.engines.ray.link import Link
from autoscaler.engines.ray.observation import HEAD, Plain

# A cordon has no deadline. Told none, Train would restart its job after two minutes.
FAR_DEADLINE = 10 * 365 * 86400.0


class Drains:
    def __init__(self, link: Link, clock: Clock) -> None:
        self._link, self._clock = link, clock
        self._closing = threading.Lock()  # so that a later deadline never reaches Ray after an earlier one
        self._deadlines: dict[str, float] = {}  # of the nodes that are closed
        self._postponed: set[str] = set()  # cordoned, and not closed yet
        self._let_go: dict[str, set[str]] = {}  # by node: the raylets that agreed to end

    def if_idle(self, node_id: str, raylets: Sequence[Plain]) -> bool:
        """Whether all of them agree to end now."""
        for raylet in raylets:
            if raylet["ray_id"] in self._let_go.get(node_id, ()):
                continue
            # Ray accepts any drain of a node that is closed already, however busy. It departs once it is idle.
            is_closed = raylet["status"] == "DRAINING" or node_id in self._deadlines
            if is_closed or HEAD in raylet["total"] or not self._link.call("drain", ray_id=raylet["ray_id"]):
                return False
            self._let_go.setdefault(node_id, set()).add(raylet["ray_id"])
        return True

    def close(self, node_id: str, raylets: Sequence[Plain], deadline: float) -> None:
        """Train and Serve stop what still runs there at the deadline. Most versions keep the last one given."""
        with self._closing:
            deadline = self._deadlines[node_id] = min(deadline, self._deadlines.get(node_id, deadline))
            in_epoch = time.time() + max(0.0, deadline - self._clock.now())
            for raylet in raylets:
                if HEAD not in raylet["total"]:
                    self._link.call("drain", ray_id=raylet["ray_id"], deadline=in_epoch)
            self._postponed.discard(node_id)

    def cordon(self, node_id: str, nodes: Mapping[str, Sequence[Plain]]) -> None:
        self._cordon([node_id], nodes)

    def retry_cordons(self, nodes: Mapping[str, Sequence[Plain]]) -> None:
        if due := [name for name in list(self._postponed) if name in nodes]:
            self._cordon(due, nodes)

    def warnings(self) -> list[str]:
        why = "Data would neither use nor replace its actors there, and the job would stall"
        return [f"{name} takes work until its Ray Data job is done with it: {why}" for name in sorted(self._postponed)]

    def head_restarted(self) -> None:
        """Raylets that join a new head are open, until the loop closes them again."""
        self._deadlines = {}

    def forget(self, node_id: str) -> None:
        self._deadlines.pop(node_id, None)
        self._let_go.pop(node_id, None)
        self._postponed.discard(node_id)

    def _cordon(self, names: Sequence[str], nodes: Mapping[str, Sequence[Plain]]) -> None:
        with_pools = set(self._link.call("raylets_with_data_pools"))
        for name in names:
            raylets = nodes.get(name, ())
            if any(raylet["ray_id"] in with_pools for raylet in raylets) and name not in self._deadlines:
                self._postponed.add(name)
            else:
                self.close(name, raylets, self._clock.now() + FAR_DEADLINE)
