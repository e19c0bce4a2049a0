"""The `Provider` interface: what the loop asks of the system that launches and terminates nodes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from autoscaler.config.cluster import Config
from autoscaler.control.ports.clock import Clock, SystemClock
from autoscaler.model.catalogue import InstanceType, Market, Offering
from autoscaler.model.errors import AutoscalerError
from autoscaler.model.software import Software

TRIAL_OWNER = "trial"  # of the node that `autoscaler trial` boots, beside any loop

# Given what is being sent, the bytes that are done, and the bytes in all.
ShowProgress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class ProviderContext:
    """What a provider's `create` function is given beside its settings."""

    config: Config  # as it was at start-up
    state_dir: Path
    clock: Clock = field(default_factory=SystemClock)
    # Environment variables that nodes need and nobody else may read. Empty outside `run`.
    secrets: Callable[[], Mapping[str, str]] = dict
    # What the engine's head runs, for a provider that installs it on nodes. Does no I/O.
    software: Callable[[], Software | None] = lambda: None
    # Set for a provider that follows another of its type in `providers`. Ids that could collide start with it.
    id_prefix: str = ""

    @property
    def cluster_name(self) -> str:
        return self.config.settings.cluster_name


@dataclass(frozen=True, slots=True)
class Order:
    """One launch. It is in the ledger before the provider sees it, and a replay is equal to it."""

    token: str  # 32 hexadecimal digits
    owner: str
    type_name: str
    fingerprint: str
    offering: Offering
    count: int
    request: Mapping[str, Any]  # from `Provider.prepare`


class Phase(StrEnum):
    """The state of an instance at its provider."""

    PENDING = "pending"
    RUNNING = "running"
    BROKEN = "broken"  # exists and will never serve, such as a stopped instance: the loop terminates it
    ENDING = "ending"
    ENDED = "ended"


@dataclass(frozen=True, slots=True)
class Instance:
    """An instance as the provider lists it.

    `token`, `owner`, `type_name` and `fingerprint` come from the `Order`. Store them with the instance as it is
    created.
    """

    id: str
    phase: Phase
    token: str
    owner: str
    type_name: str
    fingerprint: str = ""
    market: Market = Market.ON_DEMAND
    zone: str = ""
    launched_at: float | None = None
    leave_by: float | None = None  # from then on it takes no new work, as its wall time is running out
    reclaimed: bool = False  # ended by the provider, through no fault of its type
    detail: str = ""  # why it waits, broke or ended
    failure: str = ""  # from its log, once it is over: a line that names the failed step, and that step's last lines
    ends_at: float | None = None  # when its wall time is over
    queued: bool = False  # pending in a batch queue: it keeps its place, and `join_timeout` counts from its start


@dataclass(frozen=True, slots=True)
class Head:
    """The machine that `up` launched. It is never a worker, and counts toward no limit."""

    id: str
    type_name: str
    price: float
    state: str  # in the provider's words
    address: str = ""
    private_address: str = ""


@dataclass(frozen=True, slots=True)
class Notice:
    """The provider is about to take an instance back."""

    instance_id: str
    reason: str
    deadline: float | None = None  # when
    is_advice: bool = False  # it is only at risk, as with rebalance advice or maintenance that is days away


@dataclass(frozen=True)
class Resolved:
    """The types with their sizes, prices and offerings, as `Provider.resolve` returns them."""

    types: tuple[InstanceType, ...]
    warnings: tuple[str, ...] = ()
    # By name, why a type cannot be launched now, such as a deleted subnet. It need not be in `types`. Its nodes stay,
    # the other types go on, and `resolve` is called again every half minute.
    unusable: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Lease:
    """Says which loop may act on a cluster. The provider stores it as it is given; only the loop reads its fields.

    It holds no time of day: another loop takes it over once it has itself seen it unchanged for `seconds`.
    """

    holder: str = ""  # one run of one loop, in up to 32 hexadecimal digits; empty while it is free
    serial: int = 0  # one more with each write
    seconds: int = 0
    epoch: str = ""  # up to 32 hexadecimal digits. `down` changes it, and every loop that knew the old one stops


class Rejected(AutoscalerError):
    """Raised by `Provider.launch` when it is certain that nothing was launched. Raise a subclass, which says why."""


class NoStock(Rejected):
    """The offering is out of stock, so the loop tries another. With scope `subnet`, that is so for every type there."""

    def __init__(self, message: str, scope: Literal["offering", "subnet"] = "offering") -> None:
        super().__init__(message)
        self.scope = scope


class QuotaExceeded(Rejected):
    """A quota is used up. The loop holds back the offering's quota group, or with scope `all`, every launch."""

    def __init__(self, message: str, scope: Literal["group", "all"] = "group") -> None:
        super().__init__(message)
        self.scope = scope


class TooLarge(Rejected):
    """The order is for too many instances at once, so the loop asks for fewer."""


class TokenSpent(Rejected):
    """The instances that this token launched have ended already, so the loop uses a new token."""


class Misconfigured(Rejected):
    """A setting or a permission is wrong, and a person must fix it. An earlier call with the token may have worked."""

    def __init__(self, message: str, scope: Literal["type", "market", "all"] = "type") -> None:
        super().__init__(message)
        self.scope = scope


class Unreachable(Misconfigured):
    """The lease's store has not answered since the start. A loop that has never held the lease does without it."""


class Provider(ABC):
    """The base class of a provider.

    Every method but `prepare` and `listed_head` is called from other threads, several at a time, and may block.
    """

    listing_lag: float = 0.0  # how long a new instance may be missing from `list`
    stops_nodes_on_exit: bool = False
    has_queue: bool = False  # its instances may wait for long before they start, and cost nothing meanwhile

    def resolve(self, config: Config) -> Resolved:
        """The config's types, with what the provider can add: sizes, prices, offerings.

        Called at start-up, after each edit, and every few minutes. Raises BadInput for a type that cannot exist.
        A type that could be launched, but for something outside the config, belongs in `Resolved.unusable`.
        """
        return Resolved(config.types)

    def before_launching(self, progress: ShowProgress) -> None:  # noqa: B027
        """Called once, after `resolve`, by a command that may launch. Raises where every launch is sure to fail."""

    def diagnose(self, config: Config) -> Sequence[str]:
        """Everything that would make a launch fail, found without launching."""
        return []

    @abstractmethod
    def prepare(self, kind: InstanceType, offering: Offering, join_script: str) -> Mapping[str, Any]:
        """All that `launch` needs beyond the rest of the order, as JSON data with no secret. Does no I/O."""

    @abstractmethod
    def launch(self, order: Order) -> Sequence[Instance]:
        """Starts between one and `order.count` instances. A replay starts none, and returns the same ones.

        Raises a `Rejected` only where it is sure that the call started nothing. After any other error the loop looks
        for the token in `list`, and then replays the order.
        """

    @abstractmethod
    def list(self) -> Sequence[Instance]:
        """Every instance of this cluster, whoever its owner, and of no other. Raises rather than leave one out.

        Ended ones may be included, to tell why they ended.
        """

    @abstractmethod
    def terminate(self, ids: Sequence[str]) -> None:
        """Ends these. An id that is gone is no error, and one that cannot be ended does not spare the others."""

    def notices(self) -> Sequence[Notice]:
        """The warnings that have arrived since the last call."""
        return ()

    def read_lease(self) -> Lease | None:
        """The cluster's lease as last written, or `Lease()` if it never was or has been removed.

        It is kept where the instances are, so that every loop that could launch them sees the same one, and a read
        sees every write that has returned. It is read on each tick, and before each launch and termination.
        None says that this provider keeps no lease. Where a permission is lacking, both methods raise Misconfigured,
        with what to grant. In either case loops go by the instances' owners alone. After any other error nothing is
        launched or terminated.
        """
        return None

    def replace_lease(self, old: Lease, new: Lease) -> bool:
        """Stores `new` if the lease is still `old`, and tells whether it did. Of two calls at once, at most one does.

        `new.serial` is `old.serial + 1`. The holder calls it a few times a minute.
        """
        raise NotImplementedError

    def remove_lease(self) -> None:  # noqa: B027
        """Called by `down` once it has revoked the lease, and no instance is left."""

    def location(self) -> Mapping[str, str]:
        """The `region` and `account` in use, where the config may leave them to the environment, and they are known."""
        return {}

    def node_log(self, instance_id: str) -> str | None:
        """What the node has printed, also after it has gone. None where nothing is kept."""
        return None

    def listed_head(self) -> Head | None:
        """As of the last `list`, which leaves it out. Does no I/O."""
        return None

    def remove_secrets(self) -> None:  # noqa: B027
        """Called by `down` once no instance is left: removes the secrets that were stored for them."""

    def close(self) -> None:  # noqa: B027
        """Frees connections. Ends no instance."""
