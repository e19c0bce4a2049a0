"""Questions to EC2 and SSM about what can be launched. Answers are kept a while, so that an edit applies at once."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from autoscaler.control.ports.clock import Clock
from autoscaler.providers.aws.api import Api, Json, filters
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.catalogue import DEFAULT_SUBNETS, HARDWARE, SOLD_IN, SUBNETS, Place, cached_hardware
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.hardware import Hardware

T = TypeVar("T")

_HARDWARE_LIFETIME = 24 * 3600.0
_ANSWER_LIFETIME = 600.0
_NAMES_A_CALL = 100


def batches(items: Sequence[T], size: int = _NAMES_A_CALL) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


class Lookups:
    def __init__(self, api: Api, cache: Cache, clock: Clock) -> None:
        self._api, self._cache, self._clock = api, cache, clock
        self._answers: dict[Hashable, tuple[float, Any]] = {}

    def hardware(self, globs: Collection[str]) -> dict[str, Hardware]:
        """By a filter, which takes wildcards, and which one unknown name does not fail."""
        now = self._clock.now()
        for batch in batches(self._cache.stale(HARDWARE, globs, now, _HARDWARE_LIFETIME)):
            try:
                described = self._ec2("DescribeInstanceTypes", "InstanceTypes", 100, instance_type=batch)
            except AwsError as error:
                if error.is_passing and self._cache.values(HARDWARE).keys() >= set(batch):
                    continue
                raise
            found = [asdict(Hardware.from_ec2(each)) for each in described]
            by_glob = {glob: [each for each in found if fnmatchcase(each["name"], glob)] for glob in batch}
            self._cache.store(HARDWARE, by_glob, now)
        return cached_hardware(self._cache, globs)

    def zones(self, type_names: Collection[str]) -> dict[str, set[str]]:
        """Where each type is sold. That promises no stock."""
        names = sorted(type_names)

        def ask() -> dict[str, set[str]]:
            zones: dict[str, set[str]] = {}
            only = filters(instance_type=names) if len(names) <= _NAMES_A_CALL else {}
            parameters = {"LocationType": "availability-zone", "MaxResults": 1000, **only}
            for each in self._api.pages("ec2", "DescribeInstanceTypeOfferings", parameters, "InstanceTypeOfferings"):
                zones.setdefault(each["InstanceType"], set()).add(each["Location"])
            self._cache.store(SOLD_IN, {name: sorted(zones.get(name, ())) for name in names}, self._clock.now())
            return zones

        return self._remembered(("zones", *names), ask) if names else {}

    def places(self, subnets: Sequence[str]) -> list[Place]:
        """Those of these subnets that exist, in their order; for none, the default VPC's."""

        def ask() -> list[Place]:
            only = {"subnet_id": subnets} if subnets else {"default_for_az": ["true"]}
            described = self._ec2("DescribeSubnets", "Subnets", 1000, **only)
            found = [Place(each["AvailabilityZone"], each["SubnetId"], each["VpcId"]) for each in described]
            zones = {place.subnet: [place.zone] for place in found}
            default = {} if subnets else {DEFAULT_SUBNETS: sorted(place.zone for place in found)}
            self._cache.store(SUBNETS, zones | default, self._clock.now())
            return sorted(found, key=lambda place: subnets.index(place.subnet) if subnets else place.zone)

        return self._remembered(("places", *subnets), ask, is_whole=lambda found: len(found) >= len(subnets))

    def groups(self, key: str, values: Sequence[str]) -> list[Json]:
        """Security groups by `group_id` or `group_name`."""
        return self._remembered(
            (key, *values),
            lambda: self._ec2("DescribeSecurityGroups", "SecurityGroups", 1000, **{key: values}),
            is_whole=lambda found: len(found) >= len(values),
        )

    def image(self, image_id: str) -> Json | None:
        found = self._optional("ec2", "DescribeImages", {"ImageIds": [image_id]}, "InvalidAMIID").get("Images")
        return found[0] if found else None

    def parameter(self, name: str) -> str | None:
        found = self._optional("ssm", "GetParameter", {"Name": name}, "Parameter")
        return found["Parameter"]["Value"] if found else None

    def template(self, reference: Json) -> Json | None:
        parameters = {key: value for key, value in reference.items() if key != "Version"}
        parameters["Versions"] = [reference.get("Version", "$Default")]
        answer = self._optional("ec2", "DescribeLaunchTemplateVersions", parameters, "InvalidLaunchTemplate")
        return next(iter(answer.get("LaunchTemplateVersions", ())), None)

    def _optional(self, service: str, action: str, parameters: Json, missing: str) -> Json:
        """Empty where the error's code starts with `missing`."""

        def ask() -> Json:
            try:
                return self._api.call(service, action, parameters)
            except AwsError as error:
                if error.code.startswith(missing):
                    return {}
                raise

        return self._remembered((action, repr(parameters)), ask, is_whole=bool)

    def _ec2(self, action: str, key: str, page_size: int, **only: Any) -> list[Json]:
        return list(self._api.pages("ec2", action, {**filters(**only), "MaxResults": page_size}, key))

    def _remembered(self, key: Hashable, ask: Callable[[], T], is_whole: Callable[[T], bool] = lambda _: True) -> T:
        """What is missing is soon asked for again, as the operator may be creating it."""
        now = self._clock.now()
        if key not in self._answers or self._answers[key][0] <= now:
            self._answers = {name: kept for name, kept in self._answers.items() if kept[0] > now}
            fresh = ask()
            self._answers[key] = now + (_ANSWER_LIFETIME if is_whole(fresh) else 10), fresh
        answer: T = self._answers[key][1]
        return answer
