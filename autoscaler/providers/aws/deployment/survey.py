"""Looks up what a config needs in the account, and what its head and minimums cost. Changes nothing."""

import contextlib
import math
from dataclasses import dataclass, replace

from autoscaler.config.cluster import Config
from autoscaler.control.ports.clock import Clock
from autoscaler.model.catalogue import InstanceType, Market
from autoscaler.model.errors import BadInput
from autoscaler.providers.aws.account import Needs
from autoscaler.providers.aws.api import Api, Json, filters
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.catalogue import settings_of
from autoscaler.providers.aws.checks import before_up
from autoscaler.providers.aws.defaults import group_ids, named_profile, names_groups
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.head_config import head_config
from autoscaler.providers.aws.lookups import Lookups
from autoscaler.providers.aws.node_config import parameters_of
from autoscaler.providers.aws.pricing import Pricing
from autoscaler.providers.aws.resolution import Resolution

_SSM = "resolve:ssm:"


@dataclass(frozen=True)
class Resolved:
    kind: InstanceType
    parameters: Json
    vpcs: frozenset[str]


class Survey:
    def __init__(self, api: Api, config: Config, clock: Clock, file_bytes: int) -> None:
        self._api, self._config, self._extra_gib = api, config, math.ceil(file_bytes / 2**30)
        self._cache = Cache(settings_of(config), api.region)
        self._lookups, self._pricing = Lookups(api, self._cache, clock), Pricing(api, self._cache, clock)
        self.warnings: list[str] = []
        (self.head,) = self._resolved(head_config(before_up(config)))
        self.workers = self._resolved(before_up(config))
        self._check_key_pairs()

    def head_with_groups(self) -> Resolved:
        """Once the groups that the file names exist."""
        return self._resolved(head_config(self._config))[0]

    def price_of(self, type_name: str) -> float:
        """For a head that runs, and whose type the file no longer names."""
        head = self._config.settings.head
        if head is None or type_name == self.head.parameters["InstanceType"]:
            return self.head.kind.offerings[0].price
        written = head.model_copy(update={"instance_type": type_name, "price": None, "node_config": {}})
        config = replace(self._config, settings=self._config.settings.model_copy(update={"head": written}))
        return self._resolved(head_config(before_up(config)), is_strict=False)[0].kind.price

    def needs(self, public_key: str | None) -> Needs:
        settings, everything = settings_of(self._config), [self.head, *self.workers]
        ungrouped = [] if settings.security_group_names else [e for e in everything if not names_groups(e.parameters)]
        if len(vpcs := sorted({vpc for each in ungrouped or [self.head] for vpc in each.vpcs})) > 1:
            raise BadInput(f"the subnets are in {' and '.join(vpcs)}; name security groups for each type and the head")
        written = (parameters_of(each.kind, settings).get("ImageId", "") for each in everything)
        return Needs(
            vpc=vpcs[0],
            security_group=bool(ungrouped),
            group_names=settings.security_group_names,
            public_key=None if all("KeyName" in each.parameters for each in everything) else public_key,
            head_profile=named_profile(self.head.parameters),
            node_profiles=tuple(filter(None, (named_profile(each.parameters) for each in self.workers))),
            needs_node_profile=not all(named_profile(each.parameters) for each in self.workers),
            spot=any(Market.SPOT in each.kind.markets for each in everything),
            image_parameters=tuple({image.removeprefix(_SSM): None for image in written if image.startswith(_SSM)}),
            group_ids=tuple({group: None for each in everything for group in group_ids(each.parameters)}),
        )

    def _check_key_pairs(self) -> None:
        if named := {each.parameters.get("KeyName") for each in (self.head, *self.workers)} - {None}:
            with contextlib.suppress(AwsError):
                found = self._api.call("ec2", "DescribeKeyPairs", filters(key_name=named))["KeyPairs"]
                for name in named - {each["KeyName"] for each in found}:
                    raise BadInput(f"{self._api.region} has no key pair {name}; import it, or name none")

    def _resolved(self, config: Config, is_strict: bool = True) -> list[Resolved]:
        """What would make every launch of a type fail is refused here, before anything is made."""
        resolution = Resolution(config, self._api.region, self._lookups, extra_gib=self._extra_gib)
        resolution.look_up()
        problems = [self._described(config, each) for each in resolution.problems]
        if problems := [*problems, *(resolution.doubts if is_strict else ())]:
            raise BadInput("\n".join(dict.fromkeys(problems)))
        types = resolution.priced_types(self._pricing, self._cache)
        self.warnings += [warning for warning in resolution.warnings if is_strict and warning not in self.warnings]
        return [
            Resolved(kind, dict(entry.parameters), frozenset(place.vpc for place in places))
            for kind, (entry, places) in zip(types, resolution.entries, strict=True)
            if kind.max_workers != 0
        ]

    @staticmethod
    def _described(config: Config, error: BadInput | AwsError) -> str:
        return config.document.located(str(error), error.at) if isinstance(error, BadInput) else str(error)
