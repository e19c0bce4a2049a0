"""Resolves a config with calls to AWS: every type's size, price, zones and final launch parameters."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from autoscaler.config.cluster import Config
from autoscaler.config.prices import read_price_file
from autoscaler.model.catalogue import InstanceType, Market, PriceSource
from autoscaler.model.errors import BadInput, KeyPath, did_you_mean
from autoscaler.providers.aws import catalogue, node_config
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.catalogue import Entry, Place
from autoscaler.providers.aws.default_image import why_unusable
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.images import pinned_image
from autoscaler.providers.aws.lookups import Lookups
from autoscaler.providers.aws.parameter_checks import known_type_names
from autoscaler.providers.aws.pricing import Pricing
from autoscaler.providers.aws.request import REFUSAL
from autoscaler.providers.aws.root_volume import with_root_volume


class Resolution:
    """It goes on after a problem, so that all of them can be told at once."""

    def __init__(self, config: Config, region: str, lookups: Lookups, extra_gib: int = 0) -> None:
        """`extra_gib` is room on each root volume for the config's files."""
        self._config, self._settings = config, catalogue.settings_of(config)
        self._region, self._lookups, self._extra_gib = region, lookups, extra_gib
        self.problems: list[BadInput | AwsError] = []
        self.mistakes: list[BadInput | AwsError] = []  # those that leave no catalogue, as only an edit can mend them
        self.unusable: dict[str, str] = {}  # by type: the others, such as a subnet that has been deleted
        self._causes: dict[str, str] = {}  # by entry
        self.doubts: list[str] = []  # a type will be refused, which is no reason to abandon the others
        self.warnings: list[str] = []
        self.entries: list[tuple[Entry, list[Place]]] = []
        self.failed: dict[str, Entry] = {}

    def look_up(self, types_with_nodes: Container[str] = ()) -> None:
        written = [self._with_template(entry) for entry in catalogue.written_entries(self._config)]
        hardware = self._lookups.hardware({each.pattern.glob if each.pattern else each.ec2_type for each in written})
        entries = catalogue.expanded(written, hardware, self._settings, types_with_nodes)
        zones = self._lookups.zones({entry.ec2_type for entry in entries})
        for entry in entries:
            if entry.kind.max_workers == 0:
                # Never launched, like the head's type in a Ray file, so nothing about it can be a problem.
                self.entries.append((entry, [Place()]))
            elif entry.key not in self.failed:
                self._add(entry, zones.get(entry.ec2_type, set()))
        added = {entry.kind.name for entry, _ in self.entries}
        dropped = (each for each in entries if each.key in self._causes and each.kind.name not in added)
        self.unusable = {each.kind.name: self._causes[each.key] for each in dropped}
        found = {entry.key for entry, _ in self.entries} | self.failed.keys()
        for entry in written:
            if entry.pattern and entry.key not in found:
                message = f"matches no type that {self._region} sells for its zones, market and image"
                if any(map(entry.pattern.covers, hardware.values())):
                    self._note(self.warnings, f"{message} and that no other entry has", entry.at())
                else:
                    self.problems.append(BadInput(message, *entry.at()))
                    self.mistakes.append(self.problems[-1])

    def priced_types(self, pricing: Pricing, cache: Cache) -> list[InstanceType]:
        rows, on_demand, spot = read_price_file(self._config), set(), set()
        for entry in (entry for entry, _ in self.entries if entry.kind.max_workers != 0):
            kind, row = entry.kind, rows.get(entry.ec2_type)
            if kind.price_source is PriceSource.ESTIMATE and row is None:
                on_demand.add(entry.ec2_type)
            if Market.SPOT in kind.markets and catalogue.written_spot_price(kind, row) is None:
                spot.add(entry.ec2_type)
        self.warnings += pricing.refresh(on_demand, spot)
        entries = [entry for entry, _ in self.entries]
        completer = catalogue.Completer(self._config, cache, self._region, entries, is_online=True)
        self.warnings += completer.warnings()
        return [completer.completed(entry, places) for entry, places in self.entries]

    def _add(self, entry: Entry, zones: set[str]) -> None:
        parameters: dict[str, Any] = dict(entry.parameters)
        places: list[Place] = []
        is_suited, problems_before = True, len(self.problems)
        with self._noting(entry):
            is_suited = self._is_sold(entry)
        self.mistakes += self.problems[problems_before:]
        with self._noting(entry):
            places = self._places(entry)
            parameters = self._with_group_ids(parameters, places)
        with self._noting(entry, "node_config", "ImageId"):
            parameters["ImageId"], fits = self._image(entry)
            is_suited = is_suited and fits
            parameters |= self._volumes(entry, parameters["ImageId"], places)
        if entry.hardware and (why := why_unusable(entry.kind, entry.parameters, entry.hardware, self._settings)):
            parameters[REFUSAL] = why
            self._note(self.doubts, why, entry.at())
        sold_in = [place for place in places if place.zone in zones or (zones and not place.zone)]
        if places and not sold_in and entry.hardware and not entry.pattern:
            where = ", ".join(sorted({place.zone or self._region for place in places}))
            self._note(self.doubts, f"{entry.ec2_type} is not offered in {where}", entry.at())
        if len(self.problems) == problems_before and (not entry.pattern or (is_suited and sold_in)):
            self.entries.append((replace(entry, parameters=parameters), sold_in or places[:1]))
            self.warnings += [] if entry.pattern else catalogue.oversize_warnings(self._config, entry)

    def _with_template(self, entry: Entry) -> Entry:
        if (reference := entry.parameters.get("LaunchTemplate")) is None or entry.kind.max_workers == 0:
            return entry
        with self._noting(entry, "node_config", "LaunchTemplate"):
            if (version := self._lookups.template(reference)) is None:
                raise BadInput(f"{self._region} has no such launch template or version")
            try:
                entry = replace(entry, parameters=node_config.over_template(entry.parameters, version))
            except BadInput as error:
                raise BadInput(f"the template's {error.at[0]}: {error}") from None
            if node_config.asks_for_spot(version["LaunchTemplateData"]):
                if self._config.settings.available_instance_types[entry.key].market not in (None, (Market.SPOT,)):
                    raise BadInput("the template asks for spot, and `market` allows on-demand; remove one of the two")
                entry = replace(entry, kind=replace(entry.kind, markets=(Market.SPOT,)))
        return entry

    def _is_sold(self, entry: Entry) -> bool:
        if entry.hardware is None:
            message = f"EC2 has no type {entry.ec2_type} in {self._region}"
            if entry.ec2_type not in known_type_names():
                raise BadInput(message + did_you_mean(entry.ec2_type, known_type_names()))
            if not entry.kind.resources:
                raise BadInput(message)
            self._note(self.doubts, message, entry.at())
        elif entry.kind.markets == (Market.SPOT,) and not entry.hardware.has_spot:
            return self._unsuited(entry, f"{entry.ec2_type} is not sold as spot", "market")
        return True

    def _places(self, entry: Entry) -> list[Place]:
        subnets = node_config.subnets_of(entry.kind, self._settings, entry.parameters)
        places = self._lookups.places(subnets)
        if missing := sorted(set(subnets) - {place.subnet for place in places}):
            at = ("provider", "subnets") if subnets == self._settings.subnets else ()
            error = BadInput(f"{self._region} has no subnet {', '.join(missing)}", *at)
            if not places:
                raise error
            self._note(self.doubts, str(error), at or entry.at())
        zones = node_config.zones_of(self._settings, entry.parameters)
        if not places:
            self._note(self.doubts, f"{self._region} has no default VPC, so subnets must be named", ("provider",))
            return [Place(zone) for zone in zones or [""]]
        if not zones:
            return places
        if chosen := [place for zone in zones for place in places if place.zone == zone]:
            return chosen
        raise BadInput(f"none of its subnets ({', '.join(each.subnet for each in places)}) is in {', '.join(zones)}")

    def _with_group_ids(self, parameters: Mapping[str, Any], places: Sequence[Place]) -> dict[str, Any]:
        """EC2 takes no group names beside a subnet."""
        result = {key: value for key, value in parameters.items() if key != "SecurityGroups"}
        names, vpcs = parameters.get("SecurityGroups", ()), sorted({place.vpc for place in places})
        if not names:
            return result
        if len(vpcs) > 1:
            raise BadInput(f"its subnets are in {' and '.join(vpcs)}, but a security group belongs to one VPC")
        groups = self._lookups.groups("group_name", names)
        ids = {each["GroupName"]: each["GroupId"] for each in groups if each.get("VpcId") == vpcs[0]}
        if missing := [name for name in names if name not in ids]:
            raise BadInput(f"{vpcs[0] or self._region} has no security group named {', '.join(missing)}")
        return result | {"SecurityGroupIds": sorted({*result.get("SecurityGroupIds", ()), *map(ids.get, names)})}

    def _image(self, entry: Entry) -> tuple[str, bool]:
        """Its id, and whether the type can boot it."""
        at, written = ("node_config", "ImageId"), entry.parameters.get("ImageId", "")
        image_id, warning = pinned_image(written, entry.hardware, self._settings, self._lookups)
        if warning:
            self._note(self.warnings, warning, entry.at())
        image = self._lookups.image(image_id)
        if image is None or image.get("State", "available") != "available":
            self._note(self.doubts, f"{image_id} is not an available image in {self._region}", entry.at(*at))
        elif entry.hardware and image["Architecture"] != entry.hardware.architecture:
            message = (
                f"{image_id} is for {image['Architecture']}, but {entry.ec2_type} is {entry.hardware.architecture}"
            )
            return image_id, self._unsuited(entry, message, *at)
        return image_id, True

    def _volumes(self, entry: Entry, image_id: str, places: Sequence[Place]) -> dict[str, Any]:
        # The name of a Local Zone goes on after the region's with a dash, and some of those sell no gp3.
        has_gp3 = not any(place.zone.startswith(f"{self._region}-") for place in places)
        volumes = with_root_volume(entry, self._lookups.image(image_id) or {}, self._extra_gib, has_gp3)
        for notes, message in ((self.warnings, volumes.warning), (self.doubts, volumes.doubt)):
            if message:
                self._note(notes, message, entry.at("node_config", "BlockDeviceMappings"))
        return {"BlockDeviceMappings": volumes.mappings} if volumes.mappings else {}

    def _unsuited(self, entry: Entry, message: str, *keys: str) -> bool:
        """A pattern simply passes over such a type."""
        if entry.pattern is None:
            self._note(self.doubts, message, entry.at(*keys))
        return False

    def _note(self, notes: list[str], message: str, at: KeyPath) -> None:
        if (located := self._config.document.located(message, at)) not in notes:
            notes.append(located)

    @contextmanager
    def _noting(self, entry: Entry, *keys: str) -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            placed = error if error.at[:1] == ("provider",) else error.under(*entry.at(*keys))
            self._fail(entry, placed, self._config.document.located(str(placed), placed.at))
        except AwsError as error:
            if error.is_passing or error.is_not_signed_in:
                raise
            self._fail(entry, error, str(error))

    def _fail(self, entry: Entry, error: BadInput | AwsError, cause: str) -> None:
        self.problems.append(error)
        self.failed[entry.key] = entry
        self._causes.setdefault(entry.key, cause)
