"""When each type was put to use and how long its nodes took to join, for `idle_timeout: auto`. It is stored."""

from autoscaler.control.journal import Journal
from autoscaler.control.ledger import Ledger
from autoscaler.control.records import Json
from autoscaler.control.snapshot import Usage

_USES_KEPT, _BOOTS_KEPT = 5, 9
_ONE_BURST = 60.0  # uses of a type that are this close together count once


class UsageHistory:
    def __init__(self, ledger: Ledger, journal: Journal, now: float) -> None:
        self._rows = journal.rows
        self.by_type = ledger.read("usage", lambda _, row: _restore(row, now))  # replaced, never changed

    def put_to_use(self, type_name: str, now: float) -> None:
        usage = self.by_type.get(type_name, Usage())
        if not usage.uses or now > usage.uses[-1] + _ONE_BURST:
            self._put(type_name, Usage((*usage.uses, now)[-_USES_KEPT:], usage.boots))

    def booted(self, type_name: str, seconds: float) -> None:
        usage = self.by_type.get(type_name, Usage())
        self._put(type_name, Usage(usage.uses, (*usage.boots, seconds)[-_BOOTS_KEPT:]))

    def _put(self, type_name: str, usage: Usage) -> None:
        self.by_type = {**self.by_type, type_name: usage}
        self._rows["usage", type_name] = usage._asdict()


def _restore(row: Json, now: float) -> Usage:
    """A use in the future says that the clock has been set back. It would hide every use until then."""
    return Usage(tuple(at for at in row["uses"] if at <= now), tuple(map(float, row["boots"])))
