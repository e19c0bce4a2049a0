"""The `Engine` interface: what the loop asks of the system that runs the tasks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from autoscaler.config.cluster import Config
from autoscaler.control.ports.clock import Clock, SystemClock
from autoscaler.model.amounts import Resources
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.demand import Bundles, Demand, Gang, Request
from autoscaler.model.software import Software
from autoscaler.planner.snapshot import Plan, Snapshot

HEAD_API_PORT = 8799  # of the loop on a head that `up` started, unless the config names one


@dataclass(frozen=True)
class EngineContext:
    """What an engine's `create` function is given beside its settings."""

    config: Config  # as it was at start-up
    state_dir: Path
    clock: Clock = field(default_factory=SystemClock)
    api_url: str = ""  # where nodes reach the loop's API
    api_token: str = field(default="", repr=False)
    is_booting: Callable[[str], bool] = lambda node_id: False  # whether we launched this node and await it
    dry_run: bool = False  # start nothing, and leave nothing behind in the engine
    provider_has_queue: Callable[[], bool] = lambda: False  # `Provider.has_queue`; known from the first `observe` on


@dataclass(slots=True)
class Member:
    """One node as the engine sees it, with all of its workers together."""

    id: str  # the instance's id; a node that the loop did not launch may have any other
    total: Resources  # CPU and memory may be left out where the engine does not know them
    free: Resources
    busy: bool  # the engine's word that something would be lost, not a sum of resources
    labels: Mapping[str, str] = field(default_factory=dict)
    idle_s: float | None = None  # lets the loop notice tasks that came and went between two looks
    free_gpus: tuple[int, ...] | None = None
    running: Bundles = ()  # where known
    movable: bool = False  # the user has marked all that runs here as safe to restart elsewhere
    can_hand_over: bool = False  # it is busy only with what it stores, which `evict` would move to other members
    oldest_s: float | None = None  # for how long its oldest task has run, where known: what a loss would throw away


@dataclass(frozen=True, slots=True)
class Observation:
    """The engine's workers and pending work at one moment, as `Engine.observe` returns them."""

    members: tuple[Member, ...] = ()
    demand: tuple[Demand, ...] = ()
    gangs: tuple[Gang, ...] = ()
    requests: tuple[Request, ...] = ()
    warnings: tuple[str, ...] = ()  # each is logged once, when it first appears
    unheard: bool = False  # for an engine that reports to us: nobody has, so missing members prove nothing
    departed: frozenset[str] = frozenset()  # nodes that are known to have left for good, which silence does not show
    missing_demand: str = ""  # why work may be waiting that `demand` lacks; it is only shown


class Drain(StrEnum):
    """The answer to `Engine.drain` or `Engine.evict`."""

    DONE = "done"  # it holds nothing and will be given nothing; also the answer for an unknown node
    PENDING = "pending"  # ask again
    REFUSED = "refused"  # it is busy, and serves on


@dataclass(frozen=True)
class Report:
    """A tick's outcome, for engines that show the autoscaler's state themselves."""

    snapshot: Snapshot
    plan: Plan
    launch_failures: Mapping[str, str]  # by type


@dataclass(frozen=True)
class HeadService:
    """How `up` runs an engine's head or scheduler. The plug-in's `head_service(config, address, send)` gives it.

    `address` stands for the head's private address. `send(*keys)` has the file that this config key names sent to the
    head, and gives its path there.
    """

    software: Software | None = None
    script: str = ""  # bash that runs it in the foreground; AUTOSCALER_LOOP_PYTHON has this package and the engine
    port: int = 0  # that answers once it is up
    variables: str = ""  # bash that exports what programs on the head need in order to find it
    config: Mapping[str, Mapping[str, object]] = field(default_factory=dict)  # by section: keys for the head's loop


class Engine(ABC):
    """The base class of an engine.

    Every method but `join_script` and `forget` is called from other threads, several at a time, and needs a timeout.
    """

    can_uncordon: bool = True  # if not, the loop never calls off the drain of a node that is cordoned

    @abstractmethod
    def observe(self) -> Observation:
        """Returns the demand and the members at one moment. Raise an error rather than return a part."""

    @abstractmethod
    def drain(self, node_id: str) -> Drain:
        """Removes the node from the engine only if that loses nothing. The check and the removal must be atomic."""

    @abstractmethod
    def join_script(self, kind: InstanceType) -> str:
        """Bash that runs a worker of this type in the foreground. It holds no secret, and does no I/O to be made.

        It can read AUTOSCALER_NODE_ID (the member's id), AUTOSCALER_PYTHON, the `secrets`, and for each of CPU, GPU
        and memory that the type has, AUTOSCALER_CPU, AUTOSCALER_GPU and AUTOSCALER_MEMORY (bytes): what to announce,
        after the machine was measured. AUTOSCALER_RESOURCES has all of the node's resources, as JSON.
        """

    def secrets(self) -> Mapping[str, str]:
        """Environment variables that the provider passes to nodes by a private way."""
        return {}

    def describe(self) -> Mapping[str, str]:
        """What a user needs to know to use the engine, such as its address. No secrets, and no I/O."""
        return {}

    def head_software(self) -> Software | None:
        """The versions that the head runs, as last observed, and until then this machine's. No I/O."""
        return None

    def cordon(self, node_id: str) -> None:  # noqa: B027
        """Gives the node no new work, if the engine can. What runs there goes on."""

    def uncordon(self, node_id: str) -> None:  # noqa: B027
        """Undoes `cordon`, or a drain that is still pending, if the engine can."""

    def evacuate(self, node_id: str, deadline: float) -> None:
        """Like `cordon`, for a node that the provider takes at `deadline`: what can be saved should be saved now."""
        self.cordon(node_id)

    def evict(self, node_id: str) -> Drain:
        """Like `drain`, but what the node stores is moved, and work that is marked movable is restarted elsewhere."""
        return self.drain(node_id)

    def forget(self, node_id: str) -> None:  # noqa: B027
        """The instance is gone. Does no I/O."""

    def report(self, report: Report) -> None:  # noqa: B027
        """Called after each decision."""

    def close(self) -> None:  # noqa: B027
        """Frees connections, and stops what the engine itself has started."""
