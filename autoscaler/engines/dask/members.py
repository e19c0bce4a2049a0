"""Describes Dask's workers to the loop as nodes, and decides which of them are busy."""

from functools import cached_property

from autoscaler.control.ports.engine import Member
from autoscaler.engines.dask.fleet import Fleet
from autoscaler.engines.dask.summary import CROWDED, Node, Summary, Worker, with_threads
from autoscaler.model.amounts import CPU, UNIT, Resources
from autoscaler.model.demand import Bundles, Shape, counted

# Of the memory limit. The gap to CROWDED keeps a node from being let go and bought again.
_COMFORTABLE = 0.5
_NO_LIMIT = 2**44


class Members:
    """Made anew for each summary. `order` carries over which nodes light work was last credited to."""

    def __init__(self, summary: Summary, fleet: Fleet, order: list[str], keep_results: bool) -> None:
        self._summary, self._fleet, nodes = summary, fleet, summary.nodes
        self._open = [key for key, node in nodes.items() if not node.is_closed and not self._is_leaving(key)]
        rank = {key: index for index, key in enumerate(order)}
        self.order = sorted(
            (key for key in self._open if self._type_name(key) not in fleet.reserved),
            key=lambda key: (not nodes[key].is_pinned, not self._stays_anyway(key), rank.get(key, -1)),
        )
        self._working = self._enough_for_plain_work()
        self._busy = {key for key, node in nodes.items() if node.is_pinned}
        self._busy |= {key for key in self._working if any(worker.tasks for worker in nodes[key].workers)}
        self.staying = [key for key in self._open if key in self._busy or self._is_foreign(key)]
        self.results_need_a_home = False
        self._keepers = self._choose_keepers() if keep_results else set()
        # A shuffle that fills the cluster and waits for a task of another type had better start again than never end.
        held = (key for key, node in nodes.items() if node.is_held and node.only_shuffles)
        self.breaking_deadlock = set(held) if fleet.stalled else set()

    def all(self) -> list[Member]:
        return [self._member(key, node) for key, node in self._summary.nodes.items()]

    def _member(self, key: str, node: Node) -> Member:
        total = Resources.total(worker.total for worker in node.workers)
        # Workers that are starting, or starting again, are as good as there.
        coming = Resources() if node.is_whole else Resources.of(node.announced["resources"]).minus(total)
        free = Resources() if node.is_closed else Resources.total((coming, *map(_free, node.workers)))
        idle = [node.restricted_idle_s, self._summary.plain_idle_s if key in self._working else None]
        return Member(
            key,
            Resources.total((total, coming)),
            free,
            busy=key in self._busy or key in self._keepers,
            idle_s=min((seconds for seconds in idle if seconds is not None), default=None),
            running=counted(bundle for worker in node.workers for bundle in _running(worker)),
            movable=node.is_pinned and all(worker.is_movable for worker in node.workers),
            oldest_s=max((each.oldest_s for each in node.workers if each.oldest_s is not None), default=None),
            can_hand_over=self._could_make_room(key) and self._others_have_room(key),
        )

    def _could_make_room(self, key: str) -> bool:
        return key in self.breaking_deadlock or (self._fleet.tasks_lack_a_slot and key in self._keepers)

    def _others_have_room(self, key: str) -> bool:
        return key in self._room and self._summary.nodes[key].result_bytes <= self._all_room - self._room[key] > 0

    @cached_property
    def _room(self) -> dict[str, float]:
        return {key: sum(map(self._room_on, self._summary.nodes[key].workers)) for key in self._open}

    @cached_property
    def _all_room(self) -> float:
        return sum(self._room.values())

    def _room_on(self, worker: Worker) -> float:
        most = self._summary.most_held * (worker.memory_limit or _NO_LIMIT)
        return 0.0 if worker.is_paused else max(0.0, most - worker.result_bytes)

    def _enough_for_plain_work(self) -> set[str]:
        """Dask deals a trickle of short tasks out to every worker, and none would ever idle out.

        So such work is credited to as few nodes as could do it. A drain waits for what is left of it on the others.
        """
        wanted = max(1, sum(batch.running + (0 if batch.needs else batch.waiting) for batch in self._summary.batches))
        chosen = set()
        for key in self.order:
            if wanted <= 0:
                break
            chosen.add(key)
            wanted -= self._summary.nodes[key].threads
        return chosen

    def _choose_keepers(self) -> set[str]:
        """Idle nodes that count as busy, since the results need their memory."""
        nodes = self._summary.nodes
        if not any(node.results for node in nodes.values()):
            return set()
        size, keepers = self._summary.result_bytes, set()
        room = sum(nodes[key].memory_limit for key in self.staying)
        for key in sorted(set(self._open) - set(self.staying), key=self._cost_of_keeping):
            if self.staying and size <= _COMFORTABLE * room:
                break
            keepers.add(key)
            self.staying.append(key)
            room += nodes[key].memory_limit
        if not self.staying or size > CROWDED * room:
            stranded = {key for key, node in nodes.items() if node.at_risk and key not in self._open}
            self.results_need_a_home = bool(stranded)
            keepers |= stranded
        return keepers

    def _cost_of_keeping(self, key: str) -> tuple[bool, bool, float, int, str]:
        view, kind = self._fleet.nodes.get(key), self._fleet.catalogue.by_name.get(self._type_name(key))
        price = view.price if view else kind.price if kind else 0.0
        is_dedicated = bool(kind and kind.dedicated)
        return not self._stays_anyway(key), is_dedicated, price, -self._summary.nodes[key].result_bytes, key

    def _type_name(self, key: str) -> str:
        view = self._fleet.nodes.get(key)
        return view.type_name if view else str(self._summary.nodes[key].announced.get("type", ""))

    def _is_foreign(self, key: str) -> bool:
        return not self._type_name(key)

    def _is_leaving(self, key: str) -> bool:
        view = self._fleet.nodes.get(key)
        return view is not None and not view.serving

    def _stays_anyway(self, key: str) -> bool:
        kind = self._fleet.catalogue.by_name.get(self._type_name(key))
        return self._is_foreign(key) or key in self._fleet.requested or bool(kind and kind.min_workers)


def _running(worker: Worker) -> Bundles:
    bundles = ((with_threads(Resources.of(needs), UNIT * thread), count) for needs, thread, count in worker.running)
    return tuple((Shape(resources), count) for resources, count in bundles if resources)


def _free(worker: Worker) -> Resources:
    free = worker.total.minus(Resources.total(shape.resources.times(count) for shape, count in _running(worker)))
    # Tasks for a type that declares no CPU are planned without one, yet they too need a thread.
    is_out_of_threads = CPU not in free and CPU not in worker.resources
    return Resources() if worker.is_paused or is_out_of_threads else free
