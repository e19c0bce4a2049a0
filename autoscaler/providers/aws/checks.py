"""The checks on a config that need no call to AWS."""

import re
from dataclasses import replace

from autoscaler.config.cluster import Config, PluginChoice
from autoscaler.config.command_warnings import exposed_keys, moving_images
from autoscaler.config.schema import TypeEntry
from autoscaler.model.amounts import CPU, MEMORY
from autoscaler.model.catalogue import InstanceType, Market
from autoscaler.model.errors import BadInput, shown
from autoscaler.providers.aws import node_config
from autoscaler.providers.aws.catalogue import settings_of
from autoscaler.providers.aws.head_config import check_head
from autoscaler.providers.aws.patterns import pattern_of
from autoscaler.providers.aws.settings import Settings

_TYPES = "available_instance_types"


def check(config: Config) -> Config:
    settings = _checked_settings(settings_of(config))
    types = []
    for kind in config.types:
        try:
            types.append(_checked_type(kind, config.settings.available_instance_types[kind.name], settings))
        except BadInput as error:
            if kind.max_workers != 0:
                raise error.under(_TYPES, kind.name) from None
            # It is never launched. The head's type in a Ray file may well have what a worker must not.
            named = {key: str(value) for key, value in kind.node_config.items() if key == "InstanceType"}
            types.append(replace(kind, node_config=named, match=None))
    types = [replace(kind, region=settings.region or "") for kind in types]
    config = replace(config, types=tuple(types), provider=PluginChoice("aws", settings))
    warnings = (
        *config.warnings,
        *_warnings(config),
        *check_head(config),
        *moving_images(config),
        *exposed_keys(config),
    )
    return replace(config, warnings=warnings, obstacles=(*config.obstacles, *_obstacles(config)))


def before_up(config: Config) -> Config:
    """`up` makes the groups that the file names, where they do not exist."""
    settings = settings_of(config).model_copy(update={"security_group_names": ()})
    return replace(config, provider=PluginChoice("aws", settings))


def _checked_settings(settings: Settings) -> Settings:
    try:
        defaults = node_config.checked(settings.node_config)
    except BadInput as error:
        raise error.under("provider", "node_config") from None
    if "InstanceType" in defaults:
        raise BadInput("belongs in a type's own node_config", "provider", "node_config", "InstanceType")
    if settings.subnets and node_config.subnets_in(defaults):
        raise BadInput("node_config names subnets too; keep one of the two", "provider", "subnets")
    for group in settings.security_groups:
        if not group.startswith("sg-"):
            message = f"expected ids such as sg-0abc, got {shown(group)}; names go under security_group_names"
            raise BadInput(message, "provider", "security_groups")
    for zone in settings.availability_zones:
        if settings.region and not zone.startswith(settings.region):
            message = f"expected zones of {settings.region}, such as {settings.region}a, got {shown(zone)}"
            raise BadInput(message, "provider", "availability_zones")
    return settings.model_copy(update={"node_config": defaults})


def _checked_type(kind: InstanceType, written: TypeEntry, settings: Settings) -> InstanceType:
    try:
        kind = replace(kind, node_config=node_config.checked(kind.node_config))
    except BadInput as error:
        raise error.under("node_config") from None
    parameters = node_config.parameters_of(kind, settings)
    if kind.subnets and node_config.subnets_in(kind.node_config):
        raise BadInput("node_config names subnets too; keep one of the two", "subnets")
    if written.market is None and node_config.asks_for_spot(parameters):
        kind = replace(kind, markets=(Market.SPOT,))
    if Market.SPOT not in kind.markets and node_config.asks_for_spot(kind.node_config):
        raise BadInput("is on-demand, but node_config.InstanceMarketOptions asks for spot; keep one", "market")
    if pattern_of(kind):
        _check_pattern(kind, written)
    node_config.check_tags(parameters)
    # For its errors alone.
    node_config.subnets_of(kind, settings, parameters)
    return kind


def _check_pattern(kind: InstanceType, written: TypeEntry) -> None:
    name = kind.node_config.get("InstanceType", kind.name)
    if node_config.is_type_name(name):
        raise BadInput(
            f"{name} is one type, so there is nothing to match; use a name such as m6i.* or general", "match"
        )
    if node_config.is_pattern(name) and not re.fullmatch(r"[a-z0-9.*?-]+", name):
        raise BadInput(f"expected a pattern of EC2 type names with * and ?, such as m6i.*, got {shown(name)}")
    for_one_type = {
        ("price",): written.price is not None,
        ("spot_price",): written.spot_price is not None,
        ("min_workers",): written.min_workers > 0,
        ("prepaid",): written.prepaid > 0,
        ("resources", CPU): CPU in written.resources,
        ("resources", MEMORY): MEMORY in written.resources,
    }
    for path, is_given in for_one_type.items():
        if is_given:
            raise BadInput("cannot be set on an entry that stands for many types; give that type its own entry", *path)


def _warnings(config: Config) -> list[str]:
    message = "applies to each type that this entry stands for, not to their sum, which total_max_workers limits"
    return [
        config.document.located(message, (_TYPES, kind.name, "max_workers"))
        for kind in config.types
        if kind.max_workers and pattern_of(kind)
    ]


def _obstacles(config: Config) -> list[str]:
    obstacles, located = [], config.document.located
    if config.settings.max_workers is None and config.settings.max_hourly_cost is None:
        obstacles.append(located("on aws, set max_workers or max_hourly_cost, so that the bill has a limit", ()))
    for kind in config.types:
        parameters = node_config.parameters_of(kind, settings_of(config))
        if kind.match is None and kind.max_workers != 0 and not parameters.keys() & {"InstanceType", "LaunchTemplate"}:
            message = "is not the name of an EC2 type such as m5.xlarge; name one in node_config.InstanceType"
            obstacles.append(located(message, (_TYPES, kind.name)))
    return obstacles
