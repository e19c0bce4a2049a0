"""Where the simulated engine puts a task: by a rule of its own, with each GPU share on one device."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from autoscaler.model.amounts import GPU, UNIT, Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Shape

Taken = tuple[tuple[int, int], ...]  # devices, and the amount of each


class Placement(StrEnum):
    FIRST = "first"  # the oldest node that has room
    TIGHT = "tight"  # the one that is left with the least room, as the mean share of its resources
    SPREAD = "spread"  # with the most


class Room:
    """What is free on one node."""

    def __init__(self, kind: InstanceType) -> None:
        self.kind = kind
        self.free = dict(kind.resources)
        whole, part = divmod(kind.resources.get(GPU, 0), UNIT)
        self.devices = [UNIT] * whole + [part] * bool(part)
        self.is_open = True

    def holds(self, shape: Shape) -> bool:
        return shape.fits(self.free, self.kind.node_labels) and self._devices_for(shape.resources) is not None

    def could_hold(self, shape: Shape) -> bool:
        """While it is empty, and in some offering of its type."""
        return self.kind.could_hold(shape) and self._devices_for(shape.resources) is not None

    def take(self, resources: Resources) -> Taken:
        taken = self._devices_for(resources) or ()
        self._change(resources, taken, -1)
        return taken

    def give_back(self, resources: Resources, taken: Taken) -> None:
        self._change(resources, taken, +1)

    def _change(self, resources: Resources, taken: Taken, sign: int) -> None:
        for name, amount in resources.items():
            self.free[name] += sign * amount
        for device, amount in taken:
            self.devices[device] += sign * amount

    def _devices_for(self, resources: Resources) -> Taken | None:
        """Whole devices, and for a share the fullest device that still has room."""
        if GPU not in resources:
            return ()
        whole, share = divmod(resources[GPU], UNIT)
        taken = dict.fromkeys([n for n, left in enumerate(self.devices) if left == UNIT][:whole], UNIT)
        if len(taken) < whole:
            return None
        if share:
            roomy = [(left, n) for n, left in enumerate(self.devices) if left >= share and n not in taken]
            if not roomy:
                return None
            taken[min(roomy)[1]] = share
        return tuple(taken.items())


class Floor:
    """The nodes' rooms side by side in arrays, so that choosing among thousands stays quick."""

    def __init__(self, rule: Placement, types: Iterable[InstanceType]) -> None:
        self._rule = rule
        self._names = sorted({name for kind in types for name in kind.resources})
        self._rooms: list[Room] = []  # oldest first; one that has gone stays, closed, until they are many
        self._positions: dict[Room, int] = {}
        self._free = np.zeros((len(self._names) + 1, 0), dtype=np.int64)  # the last row: 1 if the room is open
        self._weights = np.zeros((len(self._names), 0))
        self._needs: dict[Resources, NDArray[np.int64]] = {}

    def add(self, room: Room) -> None:
        if len(self._rooms) == self._free.shape[1]:
            self._rebuild()
        position = self._positions[room] = len(self._rooms)
        self._rooms.append(room)
        total = room.kind.resources
        self._weights[:, position] = [1 / (total[name] * len(total)) if name in total else 0 for name in self._names]
        self.update(room)

    def remove(self, room: Room) -> None:
        self._free[-1, self._positions.pop(room)] = 0

    def update(self, room: Room) -> None:
        self._free[:, self._positions[room]] = self._column(room.free, room.is_open)

    def choose(self, shape: Shape, count: int = 1) -> list[Room]:
        """That many rooms, or none."""
        need = self._needs.get(shape.resources)
        if need is None:
            need = self._needs[shape.resources] = np.array(self._column(shape.resources, True))[:, None]
        candidates = np.logical_and.reduce(self._free >= need).nonzero()[0]
        if len(candidates) < count:
            return []
        if len(candidates) > 1 and self._rule is not Placement.FIRST:
            spare = (self._free.take(candidates, 1) - need)[:-1]
            left = np.rint(np.add.reduce(spare * self._weights.take(candidates, 1)) * 1e9)
            candidates = candidates[(left if self._rule is Placement.TIGHT else -left).argsort(kind="stable")]
        rooms = list(islice((room for at in candidates if (room := self._rooms[at]).holds(shape)), count))
        return rooms if len(rooms) == count else []

    def _column(self, amounts: Mapping[str, int], is_open: bool) -> list[int]:
        return [*(amounts.get(name, 0) for name in self._names), int(is_open)]

    def _rebuild(self) -> None:
        kept = list(self._positions.values())
        spare = ((0, 0), (0, len(kept) + 16))
        self._free, self._weights = np.pad(self._free[:, kept], spare), np.pad(self._weights[:, kept], spare)
        self._rooms = list(self._positions)
        self._positions = {room: position for position, room in enumerate(self._rooms)}
