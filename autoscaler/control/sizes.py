"""What nodes of each type really offer, learned from those that have joined and settled."""

from dataclasses import replace

from autoscaler.control.fleet import Fleet
from autoscaler.control.journal import Journal
from autoscaler.control.ledger import Ledger
from autoscaler.model.amounts import CPU, GPU, MEMORY, Resources, format_amount
from autoscaler.model.catalogue import InstanceType

# Machines of one type differ by a few pages; that is not worth a warning or a new catalogue.
_NOTEWORTHY = 0.005


class Sizes:
    def __init__(self, ledger: Ledger, fleet: Fleet, journal: Journal) -> None:
        self._fleet, self._journal = fleet, journal
        self._learned: dict[str, tuple[str, Resources]] = ledger.read(
            "sizes", lambda _, row: (row["fingerprint"], Resources.of(row["resources"]))
        )

    def corrected(self, kind: InstanceType) -> InstanceType:
        sizes = self._of(kind)
        return replace(kind, resources=Resources(kind.resources | sizes), measured=frozenset(sizes)) if sizes else kind

    def learn(self, kind: InstanceType, node_id: str, total: Resources) -> bool:
        """Takes a settled node's resources, given its type as configured. Tells whether the type's size changed."""
        known = self._of(kind)
        sizes = dict(known)
        for name in (CPU, GPU, MEMORY):
            if name not in kind.resources or name not in total or (name in kind.declared and name != MEMORY):
                continue
            expected = known.get(name, kind.resources[name])
            measured = min(total[name], kind.declared.get(name, total[name]))
            is_noteworthy = abs(measured - expected) > expected * _NOTEWORTHY
            # Any shortfall counts, however small: a bundle of the expected size would never be placed.
            if measured < expected or is_noteworthy:
                sizes[name] = measured
            if is_noteworthy or (measured < expected and name not in known):
                message = (
                    f"{kind.name} has {name} {format_amount(name, measured)}, not {format_amount(name, expected)}, "
                    f"as measured on {node_id}; planning with the measured size"
                )
                self._journal.record("size", kind.name, message, warning=True)
        if sizes == known:
            return False
        self._learned[kind.name] = kind.fingerprint, Resources(sizes)
        self._fleet.store("sizes", kind.name, {"fingerprint": kind.fingerprint, "resources": Resources(sizes).plain()})
        return True

    def _of(self, kind: InstanceType) -> Resources:
        fingerprint, sizes = self._learned.get(kind.name, ("", Resources()))
        return sizes if sizes and fingerprint == kind.fingerprint else Resources()
