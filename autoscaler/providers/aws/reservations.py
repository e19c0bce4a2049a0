"""The account's open capacity reservations. They are billed whether used or not, and EC2 fills them by itself."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from autoscaler.control.journal import log
from autoscaler.control.ports.clock import Clock
from autoscaler.model.catalogue import Market
from autoscaler.model.errors import describe_error
from autoscaler.providers.aws import tags
from autoscaler.providers.aws.account import Account
from autoscaler.providers.aws.api import Api, Json, filters
from autoscaler.providers.aws.catalogue import Entry, Place
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.listing import Listing
from autoscaler.providers.aws.lookups import Lookups

_REST_AFTER_FAILURE, _REST_AFTER_DENIAL = 600.0, 3600.0
_LINUX = "Linux/UNIX"
# Where an image's PlatformDetails and a reservation's InstancePlatform differ.
_PLATFORMS = {
    "Red Hat BYOL Linux": _LINUX,
    "Red Hat Enterprise Linux with HA": "RHEL with HA",
    "Ubuntu Pro Linux": "Ubuntu Pro",
}

_Placed = Sequence[tuple[Entry, Sequence[Place]]]


class Reservations:
    def __init__(self, api: Api, lookups: Lookups, account: Account, cluster_name: str, clock: Clock) -> None:
        self._api, self._lookups, self._account, self._clock = api, lookups, account, clock
        only = {f"tag:{tags.CLUSTER}": [cluster_name], "instance_state_name": ["pending", "running"]}
        self._listing = Listing(api, {**filters(**only), "MaxResults": 1000}, _use_of)
        self._matched: dict[tuple[str, str], list[Json]] = {}  # by type name and fingerprint, as last read
        self._used: Counter[tuple[str, str]] = Counter()  # by type name and reservation
        self._rests_until, self._has_told = -math.inf, False

    def refresh(self, entries: _Placed) -> None:
        """After a failure, what was last read stands."""
        on_demand = [entry for entry, _ in entries if Market.ON_DEMAND in entry.kind.markets]
        if not on_demand or self._clock.now() < self._rests_until:
            return
        try:
            by_type = self._read({entry.ec2_type for entry in on_demand})
            matched = {
                (entry.kind.name, entry.kind.fingerprint): found
                for entry in on_demand
                if (found := [each for each in by_type[entry.ec2_type] if self._takes(each, entry)])
            }
            used = Counter(self._listing.read() if matched else ())
        except (AwsError, KeyError) as error:
            is_denied = isinstance(error, AwsError) and error.is_denied
            self._rests_until = self._clock.now() + (_REST_AFTER_DENIAL if is_denied else _REST_AFTER_FAILURE)
            if not self._has_told:
                log.info(
                    "capacity reservations cannot be read, so only those already known count (%s)",
                    describe_error(error),
                )
            self._has_told = True
        else:
            self._matched, self._used, self._has_told = matched, used, False

    def shares(self, entries: _Placed, claim: Callable[[set[str]], set[str]]) -> dict[str, Counter[str]]:
        """By type name and zone. Each type keeps what its nodes use, and earlier types get the rest first.

        `claim` is given the ids of reservations, and returns those whose free part no other provider counts.
        """
        usable = {entry.kind.name: self._usable(entry, places) for entry, places in entries}
        by_id = {each["CapacityReservationId"]: each for found in usable.values() for each in found}
        free = Counter({key: by_id[key]["AvailableInstanceCount"] for key in claim(set(by_id))})
        for key in free:
            # The two counts were not read at one moment.
            in_use = sum(count for (_, used), count in self._used.items() if used == key)
            free[key] = max(0, min(free[key], by_id[key]["TotalInstanceCount"] - in_use))
        shares: dict[str, Counter[str]] = defaultdict(Counter)
        for entry, _ in entries:
            name, most = entry.kind.name, entry.kind.max_workers
            zones = {each["CapacityReservationId"]: each["AvailabilityZone"] for each in usable[name]}
            for key, zone in zones.items():
                shares[name][zone] += self._used[name, key]
            for key, zone in zones.items():
                taken = free[key] if most is None else max(0, min(free[key], most - shares[name].total()))
                free[key] -= taken
                shares[name][zone] += taken
        return {name: +share for name, share in shares.items()}

    def _usable(self, entry: Entry, places: Sequence[Place]) -> list[Json]:
        zones = {place.zone for place in places} if Market.ON_DEMAND in entry.kind.markets else set()
        return [
            each
            for each in self._matched.get((entry.kind.name, entry.kind.fingerprint), ())
            if each["InstanceType"] == entry.ec2_type
            and each["AvailabilityZone"] in zones
            and not ("EndDate" in each and each["EndDate"].timestamp() <= self._clock.now())
        ]

    def _read(self, ec2_types: set[str]) -> dict[str, list[Json]]:
        parameters = {**filters(state=["active"], instance_match_criteria=["open"]), "MaxResults": 1000}
        by_type: dict[str, list[Json]] = defaultdict(list)
        for each in self._api.pages(
            "ec2", "DescribeCapacityReservations", parameters, "CapacityReservations", retry_if=lambda e: e.is_throttled
        ):
            if each["InstanceType"] in ec2_types and self._is_prepaid(each):
                by_type[each["InstanceType"]].append(each)
        return by_type

    def _is_prepaid(self, reservation: Json) -> bool:
        """In one that another account shares, this account pays for each instance as usual."""
        is_open = (reservation["State"], reservation["InstanceMatchCriteria"]) == ("active", "open")
        is_plain = reservation.get("ReservationType", "default") == "default" and not reservation.get("OutpostArn")
        return is_open and is_plain and reservation.get("OwnerId") in (None, self._account.names.account)

    def _takes(self, reservation: Json, entry: Entry) -> bool:
        """Whether EC2 puts a launch of this entry in it, given the type and the zone."""
        parameters, placement = entry.parameters, entry.parameters.get("Placement", {})
        template = self._lookups.template(parameters["LaunchTemplate"]) if "LaunchTemplate" in parameters else None
        written = {**(template or {}).get("LaunchTemplateData", {}), **parameters}
        specification = written.get("CapacityReservationSpecification", {})
        platform = (self._lookups.image(parameters["ImageId"]) or {}).get("PlatformDetails") or _LINUX
        group = reservation.get("PlacementGroupArn", "").partition("/")[2]
        return (
            specification.get("CapacityReservationPreference") != "none"
            and not specification.get("CapacityReservationTarget")
            and reservation["InstancePlatform"] == _PLATFORMS.get(platform, platform)
            and reservation["Tenancy"] == placement.get("Tenancy", "default")
            and group == placement.get("GroupName", placement.get("GroupId", ""))
        )


def _use_of(described: Json) -> tuple[str, str]:
    own = tags.as_mapping(described["Tags"])
    name = "" if own.get(tags.OWNER) == tags.HEAD_OWNER else own.get(tags.TYPE, "")
    return name, described["CapacityReservationId"]
