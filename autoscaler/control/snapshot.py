"""The immutable input of a decision: everything that is known about the cluster at one tick."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from autoscaler.config.schema import ConfigFile
from autoscaler.control.ports.engine import Member, Observation
from autoscaler.control.records import Node, OpenOrder, StoredRequest, Why
from autoscaler.model.catalogue import InstanceType, Market, Offering
from autoscaler.planner.snapshot import Buyable

LISTINGS_TO_CONFIRM = 3  # that something is not there


@dataclass(frozen=True)
class Catalogue:
    types: Mapping[str, InstanceType]
    unusable: Mapping[str, str]  # by type: why the provider cannot launch it
    unresolved: frozenset[str]  # those of them that are as the config has them, without what the provider adds

    def resolved(self, type_name: str) -> InstanceType | None:
        return None if type_name in self.unresolved else self.types.get(type_name)

    @cached_property
    def fingerprints(self) -> Mapping[str, str]:
        """Of the types that are resolved."""
        return {name: each.fingerprint for name, each in self.types.items() if name not in self.unresolved}

    def type_of(self, node: Node) -> InstanceType | None:
        """The node's type, unless that is unknown, or was edited in a way that the node does not show."""
        node_type = self.resolved(node.type_name)
        return node_type if node_type and node_type.fingerprint == node.fingerprint else None

    def is_removed(self, type_name: str) -> bool:
        """An unresolved entry may stand for many types, whose names are not known meanwhile."""
        return type_name not in self.types and not self.unresolved

    def offering_of(self, type_name: str, market: Market, zone: str) -> Offering:
        known = self.types.get(type_name)
        offered = (
            each for each in (known.offerings if known else ()) if each.market is market and each.zone in ("", zone)
        )
        return next(offered, Offering(known.price if known else 0.0, market, zone))


class Choice(NamedTuple):
    """How a type is bought now."""

    offerings: tuple[Offering, ...] = ()  # those to plan with, the best first
    awaited: frozenset[Offering] = frozenset()  # spot that is worth waiting for: plan with it, but do not launch yet
    why_not: str = ""  # of the cheapest one that is unavailable
    order_sizes: Mapping[Offering, int] = {}  # while orders are being halved to find what a quota admits
    retried: frozenset[Offering] = frozenset()  # they have refused before, in a wait for spot that still goes on


class Offers(NamedTuple):
    types: tuple[Buyable, ...]
    choices: Mapping[str, Choice]
    shared_trial: frozenset[str] = frozenset()  # types of which one node in all may be launched
    passed_over: frozenset[str] = frozenset()  # nodes that are not waited for, as other types are bought instead


class Access(NamedTuple):
    """To one provider."""

    listed_at: tuple[float, ...]  # when the last few whole listings were asked for, the latest last
    is_fresh: bool
    lag: float
    lacks_lease: bool
    is_listed: bool  # since the lease was taken: an earlier listing may lack what its last holder launched
    has_answered: bool  # since the start, if only with an error
    has_unconfirmed: bool  # an instance with no record, that only one listing has shown


class Usage(NamedTuple):
    """Of one type lately, for `idle_timeout: auto`."""

    uses: tuple[float, ...] = ()  # when a new or idle node was put to use
    boots: tuple[float, ...] = ()  # how long nodes took to join


@dataclass(frozen=True, kw_only=True)
class ClusterSnapshot:
    now: float
    settings: ConfigFile
    catalogue: Catalogue
    offers: Offers
    usage: Mapping[str, Usage]  # by type
    nodes: Mapping[str, Node]  # oldest first
    unsteady: Mapping[str, Node]  # those of them that are not `is_steady`
    findings: Mapping[str, Why]  # by node: what the provider or a measurement has found wrong with it
    unanswered: tuple[OpenOrder, ...]  # orders with no call under way
    open_orders: int
    hung_orders: frozenset[str]  # tokens of calls that are past their deadline, and may still launch
    providers: Mapping[str, Access]
    has_engine: bool
    can_uncordon: bool
    observation: Observation | None  # None while the engine is silent
    observed_at: float | None
    members: Mapping[str, Member]  # as last observed
    blind_for: float | None  # how long the loop has watched the engine be silent
    sighted_since: float  # the end of the engine's last long silence
    adopted_can_join: bool  # one of the adopted nodes has
    requests: tuple[StoredRequest, ...]
    paused: bool
    manual_drains: frozenset[str]
    protected: frozenset[str]  # nodes that a person has said must stay
    at_risk: Mapping[str, str]  # by node: the provider's advice
    lacks_lease: bool  # for every provider
    yields_to_rival: bool  # another loop's instances have the better claim to the cluster
    must_make_way: bool  # and that is confirmed
    types_key: str  # the config's name for its list of types

    def provider_of(self, type_name: str) -> str:
        """A simulation has one provider, whatever the config says."""
        name = self.catalogue.types[type_name].provider
        return name if name in self.providers else next(iter(self.providers))

    def may_run_unseen(self, node: Node) -> bool:
        """With no engine to say what is busy, a node that covers a request may be running its work."""
        return not self.has_engine and node.joined_at is not None and bool(node.requested)
