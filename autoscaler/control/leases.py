"""Standing requests. The API's threads write them and the loop reads them."""

import threading
import uuid
from dataclasses import replace

from autoscaler.control.ledger import Ledger
from autoscaler.control.ports.clock import Clock
from autoscaler.control.records import Lease
from autoscaler.model import limits
from autoscaler.model.demand import Request
from autoscaler.model.errors import BadInput


class Leases:
    """A change is on disk before it is acknowledged. Renewals are not stored: a restart grants one more ttl."""

    def __init__(self, ledger: Ledger, clock: Clock) -> None:
        self._ledger, self._clock = ledger, clock
        self._writing = threading.Lock()
        # Replaced, never changed, so that readers need no lock and never wait for the disk.
        self._leases = ledger.read("requests", Lease.restore)
        self._heard_at = dict.fromkeys(self._leases, clock.now())

    def all(self) -> dict[str, Lease]:
        return self._leases

    def put(self, request: Request, ttl: float | None = None, keeps: tuple[str, ...] = ()) -> Lease:
        lease = Lease(request, uuid.uuid4().hex, self._clock.now(), ttl, keeps)
        with self._writing:
            others = [other for name, other in self._leases.items() if name != request.name]
            if len(others) >= limits.MAX_REQUESTS:
                raise BadInput(f"there are {limits.MAX_REQUESTS:,} requests already, which is the limit")
            if len(request.bundles) + sum(len(other.request.bundles) for other in others) > limits.MAX_SHAPES:
                raise BadInput(f"all requests together would be over the limit of {limits.MAX_SHAPES:,} shapes")
            self._ledger.write([("requests", request.name, lease.stored())])
            self._heard_at[request.name] = lease.created_at
            self._leases = {**self._leases, request.name: lease}
        return lease

    def find(self, name: str, revision: str | None = None) -> Lease | None:
        lease = self._leases.get(name)
        return lease if lease and revision in (None, lease.revision) else None

    def renew(self, name: str, revision: str | None = None) -> Lease | None:
        with self._writing:
            if lease := self.find(name, revision):
                self._heard_at[name] = self._clock.now()
        return lease

    def expires_at(self, lease: Lease) -> float | None:
        return None if lease.ttl is None else self._heard_at.get(lease.request.name, lease.created_at) + lease.ttl

    def release(self, name: str, revision: str | None = None) -> None:
        with self._writing:
            if self.find(name, revision):
                self._delete(name)

    def release_if_lapsed(self, lease: Lease) -> None:
        with self._writing:
            expires_at = self.expires_at(lease)
            if self.find(lease.request.name, lease.revision) and expires_at and self._clock.now() >= expires_at:
                self._delete(lease.request.name)

    def _delete(self, name: str) -> None:
        self._ledger.write([("requests", name, None)])
        self._leases = {other: lease for other, lease in self._leases.items() if other != name}
        del self._heard_at[name]

    def finish_resize(self, lease: Lease) -> None:
        name, finished = lease.request.name, replace(lease, keeps=())
        with self._writing:
            if self.find(name, lease.revision):
                self._ledger.write([("requests", name, finished.stored())])
                self._leases = {**self._leases, name: finished}
