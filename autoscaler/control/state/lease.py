"""The provider's lease, by which at most one loop acts on a cluster."""

import math
import uuid
from typing import NamedTuple

from autoscaler.control.calls import Result
from autoscaler.control.journal import Journal
from autoscaler.control.ledger import Ledger
from autoscaler.control.ports.provider import Lease, Misconfigured, Provider, Rejected, Unreachable
from autoscaler.control.timers import Timers
from autoscaler.model.errors import describe_error

LEASE_SECONDS = 120
_RENEW_EVERY, _DISPLACED_FOR = 20.0, 1800.0
_RUNS_REMEMBERED = 20


class LeaseLost(Rejected):
    """The call was not made."""


def check_lease(provider: Provider, holder: str) -> None:
    try:
        lease = provider.read_lease()
    except Exception as error:
        raise LeaseLost(f"the cluster's lease cannot be read: {describe_error(error)}") from None
    if lease is not None and lease.holder != holder:
        raise LeaseLost("this loop no longer holds the cluster's lease")


def epoch_fact(provider: str) -> str:
    """The key under which a ledger has the epoch of the lease that it last held."""
    return f"epoch {provider}"


class Claim(NamedTuple):
    """One try to take, renew or release the lease. It is made off the loop's thread."""

    holder: str
    wanted: bool
    renews: bool
    seconds: int
    epoch: str  # as this run first saw it
    earlier_runs: frozenset[str]  # on this ledger, whose lock says that they have ended
    expired: Lease | None
    forced: bool

    def make(self, provider: Provider) -> Lease | None:
        old = provider.read_lease()
        if old is None or self.epoch not in ("", old.epoch):
            return old
        if old.holder == self.holder:
            writes = self.renews or not self.wanted
        else:
            writes = self.wanted and (self.forced or old == self.expired or old.holder in ("", *self.earlier_runs))
        new = Lease(self.holder if self.wanted else "", old.serial + 1, self.seconds, old.epoch or uuid.uuid4().hex)
        if not writes:
            return old
        return new if provider.replace_lease(old, new) else provider.read_lease()


class Runs:
    """The name under which this run holds leases, and those of the earlier runs on its ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self.holder, self.earlier = uuid.uuid4().hex, ledger.fact("runs") or []

    def stored(self) -> list[str]:
        return [*self.earlier, self.holder][-_RUNS_REMEMBERED:]


class LeaseState:
    def __init__(
        self, provider: str, runs: Runs, ledger: Ledger, journal: Journal, timers: Timers, is_kept: bool, forced: bool
    ) -> None:
        self._journal, self._timers, self.is_kept, self._forced = journal, timers, is_kept, forced
        self.holder, self._epoch, self._earlier_runs = runs.holder, "", runs.earlier
        if is_kept:
            journal.rows["facts", "runs"] = runs.stored()
        self._fact = epoch_fact(provider)
        self._stored_epoch: str | None = ledger.fact(self._fact)
        self._seen, self._seen_since = Lease(), -math.inf
        self._revoked_readings = self._missing_readings = 0
        self.missing_since: float | None = None  # until it is known whether `down` removed it
        self.is_held, self.is_lacking, self.held_since = False, is_kept, math.inf
        self.has_answered = not is_kept
        self.failing_since: float | None = None
        self._is_displaced = False
        self.was_revoked = False  # while no loop ran on this ledger

    @property
    def is_revoked(self) -> bool:
        return self._revoked_readings > 1 and self.missing_since is None

    @property
    def is_anothers(self) -> bool:
        return self._seen.holder not in ("", self.holder, *self._earlier_runs)

    def claim(self, wanted: bool, interval: float) -> Claim:
        unchanged_for = self._timers.now - self._seen_since
        expired = self._seen if unchanged_for >= self._seen.seconds else None
        seconds = max(LEASE_SECONDS, math.ceil(6 * interval))
        renews = unchanged_for >= _RENEW_EVERY or seconds != self._seen.seconds
        earlier = frozenset(self._earlier_runs)
        # Its successor may only be restarting, and has requests that this loop knows nothing of.
        wanted &= self._forced or not self._is_displaced or unchanged_for >= _DISPLACED_FOR
        return Claim(
            self.holder, wanted and not self.is_revoked, renews, seconds, self._epoch, earlier, expired, self._forced
        )

    def answered(self, result: Result) -> None:
        lease, error = result.value, result.error
        is_denied = isinstance(error, Misconfigured) and not (self.is_anothers or self._revoked_readings)
        is_denied &= not (isinstance(error, Unreachable) and self._stored_epoch)
        is_failing, self.has_answered = error is not None and not is_denied, True
        self.failing_since = min(self.failing_since or math.inf, result.started_at) if is_failing else None
        note = result.trouble("there is no lease, so only the instances' tags keep a second loop out")
        self._journal.trouble("no-lease", note if is_denied else None)
        trouble = (
            None if is_denied else result.trouble("the lease cannot be kept, so nothing is launched or terminated")
        )
        self.is_kept, self.is_held = error is not None or lease is not None, False
        if lease is not None:
            if lease != self._seen:
                self._seen, self._seen_since = lease, self._timers.now
            self._epoch = self._epoch or lease.epoch
            self.is_held = lease.holder == self.holder
            self._notice_revocation(lease, result.started_at)
            self.held_since = min(self.held_since, result.started_at) if self.is_held else math.inf
            self._forced = self._forced and not self.is_held
            has_held = lease.epoch == self._stored_epoch
            self._is_displaced = not self.is_held and (self._is_displaced or (has_held and self.is_anothers))
            if self._revoked_readings and self._revoked_readings == self._missing_readings:
                trouble = "the cluster's lease is gone, as after `down`; with no nodes left, this loop stops"
            elif self._revoked_readings:
                trouble = "`autoscaler down` has revoked the cluster's lease, so this loop stops"
            elif not self.is_held:
                trouble = (
                    "this loop does not hold the cluster's lease, and does nothing until its holder has stopped. "
                    "Choose another cluster_name, or take the cluster over with `autoscaler run --adopt`"
                )
        self.is_lacking = trouble is not None
        key = f"{error is None} {self._revoked_readings > 0}"
        self._journal.trouble("lease", trouble, key, resolved="this loop may act again")

    def explain_absence(self, nodes_survive: bool) -> None:
        """`down` removes the lease only once no instance is left, so with nodes still running something else did."""
        self.missing_since = None
        if nodes_survive:
            self._journal.record("lease", "", "the cluster's lease was deleted, and is taken again", warning=True)
            self._epoch, self._stored_epoch = self._epoch if self.is_held else "", None
            self._revoked_readings = self._missing_readings = 0
        self._store_epoch()

    def _notice_revocation(self, lease: Lease, asked_at: float) -> None:
        is_revoked = lease.epoch != self._epoch
        self._revoked_readings = self._revoked_readings + 1 if is_revoked else 0
        self._missing_readings = self._missing_readings + 1 if is_revoked and not lease.epoch else 0
        is_written_anew = self.is_held and lease.serial == 1 and self._stored_epoch not in (None, lease.epoch)
        if is_written_anew or self._missing_readings == self._revoked_readings == 2:
            self.missing_since = asked_at if self.missing_since is None else self.missing_since
        elif is_revoked and lease.epoch:
            self.missing_since = None
        if self.missing_since is None:
            self._store_epoch()

    def _store_epoch(self) -> None:
        if self.is_held and self._epoch != self._stored_epoch:
            self.was_revoked = self._stored_epoch is not None
            self._stored_epoch = self._journal.rows["facts", self._fact] = self._epoch
