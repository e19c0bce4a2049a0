"""What is known of one provider: its listings, whose instances it has, and its lease."""

from dataclasses import dataclass

from autoscaler.control.snapshot import Access
from autoscaler.control.state.lease import LeaseState
from autoscaler.control.state.listing import Listing
from autoscaler.control.state.ownership import Ownership


@dataclass(frozen=True)
class ProviderState:
    lease: LeaseState
    ownership: Ownership
    listing: Listing

    def access(self) -> Access:
        lease, listing = self.lease, self.listing
        is_listed = bool(listing.listed_at) and not (lease.is_held and listing.listed_at[-1] < lease.held_since)
        has_answered = (listing.listed_at or listing.failing_since is not None) and lease.has_answered
        return Access(
            *(listing.listed_at, listing.is_fresh, listing.lag, lease.is_lacking, is_listed),
            *(bool(has_answered), bool(listing.unconfirmed)),
        )

    def failing_since(self) -> float | None:
        times = (self.listing.failing_since, self.lease.failing_since)
        return min((at for at in times if at is not None), default=None)
