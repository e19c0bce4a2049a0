"""Ray's two drains: one that a busy node refuses, and one that closes it to new work for good.

A raylet samples its object store every 100 ms, and judges by the last sample whether it is idle. A closed one
judges as its last task ends, and so ends with that task's result. Without a deadline, a node is therefore left open.
"""

import threading
import time
from collections.abc import Mapping, Sequence

from autoscaler.control.ports.clock import Clock
from autoscaler.engines.ray.link import Link
from autoscaler.engines.ray.observation import HEAD, Plain

# A cordon has no deadline. Told none, Train would restart its job after two minutes.
FAR_DEADLINE = 10 * 365 * 86400.0
_STORE_IS_SAMPLED_WITHIN = 1.0  # with room for a raylet that runs late

_LOSES_RESULTS = (
    "takes work until it is idle: if it were closed, Ray could lose its last task's result "
    "(engine.close_busy_nodes accepts that)"
)
_STALLS_DATA = (
    "takes work until its Ray Data job is done with it: "
    "Data would neither use nor replace its actors there, and the job would stall"
)


class Drains:
    def __init__(self, link: Link, clock: Clock, close_busy_nodes: bool) -> None:
        self._link, self._clock, self._close_busy_nodes = link, clock, close_busy_nodes
        self._closing = threading.Lock()  # so that a later deadline never reaches Ray after an earlier one
        self._deadlines: dict[str, float] = {}  # of the nodes that are closed
        self._postponed: dict[str, str] = {}  # cordoned and not closed, each with its warning if it is busy
        self._let_go: dict[str, set[str]] = {}  # by node: the raylets that agreed to end

    def if_idle(self, node_id: str, raylets: Sequence[Plain]) -> bool:
        """Whether all of them agree to end now."""
        for raylet in raylets:
            if raylet["ray_id"] in self._let_go.get(node_id, ()):
                continue
            # Ray accepts any drain of a node that is closed already, however busy. It departs once it is idle.
            if raylet["status"] != "IDLE" or node_id in self._deadlines or HEAD in raylet["total"]:
                return False
            time.sleep(max(0.0, _STORE_IS_SAMPLED_WITHIN - raylet["idle_s"]))
            if not self._link.call("drain", ray_id=raylet["ray_id"]):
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
            self._postponed.pop(node_id, None)

    def cordon(self, node_id: str, nodes: Mapping[str, Sequence[Plain]]) -> None:
        self._cordon([node_id], nodes)

    def retry_cordons(self, nodes: Mapping[str, Sequence[Plain]]) -> None:
        if due := [name for name in list(self._postponed) if name in nodes]:
            self._cordon(due, nodes)

    def warnings(self) -> list[str]:
        return [f"{name} {why}" for name, why in sorted(self._postponed.items()) if why]

    def head_restarted(self) -> None:
        """Raylets that join a new head are open, until the loop closes them again."""
        self._deadlines = {}

    def forget(self, node_id: str) -> None:
        self._deadlines.pop(node_id, None)
        self._let_go.pop(node_id, None)
        self._postponed.pop(node_id, None)

    def _cordon(self, names: Sequence[str], nodes: Mapping[str, Sequence[Plain]]) -> None:
        found = self._link.call("actors", ray_ids=[each["ray_id"] for name in names for each in nodes.get(name, ())])
        for name in names:
            raylets = nodes.get(name, ())
            actors = [actor for raylet in raylets for actor in found if actor["ray_id"] == raylet["ray_id"]]
            if name in self._deadlines or (why := self._why_left_open(raylets, actors)) is None:
                self.close(name, raylets, self._clock.now() + FAR_DEADLINE)
            else:
                self._postponed[name] = why if any(raylet["status"] != "IDLE" for raylet in raylets) else ""

    def _why_left_open(self, raylets: Sequence[Plain], actors: Sequence[Plain]) -> str | None:
        if raylets and all(raylet["status"] == "DRAINING" for raylet in raylets):
            return None
        if not (self._close_busy_nodes or _runs_only_serve(raylets, actors)):
            return _LOSES_RESULTS
        return _STALLS_DATA if any(actor["class"].lstrip("_").startswith("MapWorker") for actor in actors) else None


def _runs_only_serve(raylets: Sequence[Plain], actors: Sequence[Plain]) -> bool:
    """Serve leaves a node only once that is closed, and answers a replica's requests before it stops the replica."""
    serves = [actor for actor in actors if actor["namespace"] == "serve"]
    groups = {actor["group"] for actor in serves if actor["group"].strip("f")}  # Ray's id for none is all ones
    if not serves or any(actor["namespace"] != "serve" and actor["group"] not in groups for actor in actors):
        return False

    def taken_by_others(name: str) -> float:
        taken = sum(raylet["total"].get(name, 0) - raylet["free"].get(name, 0) for raylet in raylets)
        by_groups = sum(raylet["total"].get(f"{name}_group_{group}", 0) for raylet in raylets for group in groups)
        by_actors = sum(actor["resources"].get(name, 0) for actor in serves if actor["group"] not in groups)
        return float(taken - by_groups - by_actors)

    return all(taken_by_others(name) < 0.001 for name in ("CPU", "GPU"))
