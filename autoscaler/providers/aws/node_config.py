"""Checks a type's launch parameters, and merges them over the provider's defaults and a launch template."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import BadInput, shown
from autoscaler.providers.aws import tags
from autoscaler.providers.aws.parameter_checks import conformed
from autoscaler.providers.aws.settings import Settings
from autoscaler.providers.aws.user_data import check_own_user_data

Parameters = Mapping[str, Any]

_SET_BY_THE_LOOP = ("MinCount", "MaxCount", "ClientToken", "DryRun")
_NAMES_ONE_THING = ("IamInstanceProfile", "LaunchTemplate")  # by name or by id, so two must not be mixed
# A request replaces these as a whole, so a template's are carried into it.
_FROM_TEMPLATE = (
    "BlockDeviceMappings",
    "ImageId",
    "InstanceType",
    "InstanceMarketOptions",
    "MetadataOptions",
    "NetworkInterfaces",
    "Placement",
    "SecurityGroupIds",
    "SecurityGroups",
    "TagSpecifications",
    "DisableApiTermination",
    "IamInstanceProfile",
    "CpuOptions",
)
_TYPE_NAME = re.compile(r"[a-z][a-z-]*\d[a-z0-9-]*\.[a-z0-9-]+")
_IMAGE = re.compile(r"ami-\w+|resolve:ssm:\S+|(?i:latest_dlami|default|)")


def checked(written: Parameters, is_for_head: bool = False) -> dict[str, Any]:
    node_config = conformed(written)
    for key in _SET_BY_THE_LOOP:
        if key in node_config:
            raise BadInput("is set for each launch by the autoscaler; remove it", key)
    if not is_for_head:
        _check_disposable(node_config)
    if not _IMAGE.fullmatch(image := node_config.get("ImageId", "")):
        raise BadInput(f"expected ami-..., resolve:ssm:PARAMETER or latest_dlami, got {shown(image)}", "ImageId")
    for index, specification in enumerate(node_config.get("TagSpecifications", ())):
        for number, tag in enumerate(specification.get("Tags", ())):
            tags.check_tag(tag.get("Key", ""), tag.get("Value", ""), "TagSpecifications", index, "Tags", number)
    if len(ways := _subnets_by_key(node_config)) > 1:
        raise BadInput(f"the subnet is given by both {' and '.join(ways)}; keep one", list(ways)[-1])
    check_own_user_data(node_config.get("UserData", ""))
    return node_config


def _check_disposable(node_config: Parameters) -> None:
    if node_config.get("DisableApiTermination"):
        raise BadInput("would keep the autoscaler from ending its own nodes; remove it", "DisableApiTermination")
    spot = node_config.get("InstanceMarketOptions", {}).get("SpotOptions", {})
    for key, only in (("SpotInstanceType", "one-time"), ("InstanceInterruptionBehavior", "terminate")):
        if spot.get(key, only) != only:
            message = f"expected {only}: with {spot[key]}, EC2 would restart nodes that the autoscaler has terminated"
            raise BadInput(message, "InstanceMarketOptions", "SpotOptions", key)


def check_tags(parameters: Parameters) -> None:
    by_resource = tags.by_resource(parameters.get("TagSpecifications", ()))
    for resource, pairs in by_resource.items():
        if (count := len(pairs.keys() - {"Name"})) > tags.MOST_USER_TAGS:
            raise BadInput(f"has {count} {resource} tags; beside the autoscaler's own, EC2 takes {tags.MOST_USER_TAGS}")
    if parameters.get("MetadataOptions", {}).get("InstanceMetadataTags") == "enabled":
        for key in by_resource.get("instance", ()):
            if "/" in key or " " in key:
                raise BadInput(f"with InstanceMetadataTags, EC2 allows no slash or space in the tag key {shown(key)}")


def subnets_in(node_config: Parameters) -> tuple[str, ...]:
    return tuple(next(iter(_subnets_by_key(node_config).values()), ()))


def _subnets_by_key(node_config: Parameters) -> dict[str, list[str]]:
    on_interfaces = [each["SubnetId"] for each in node_config.get("NetworkInterfaces", ()) if "SubnetId" in each]
    ways = {
        "SubnetIds": node_config.get("SubnetIds"),
        "SubnetId": [node_config["SubnetId"]] if node_config.get("SubnetId") else None,
        "NetworkInterfaces": on_interfaces[:1],
    }
    return {key: subnets for key, subnets in ways.items() if subnets}


def subnets_of(kind: InstanceType, settings: Settings, parameters: Parameters) -> tuple[str, ...]:
    """The nearest to the type wins. Interfaces that name their subnet leave no choice."""
    fixed = _subnets_by_key(parameters).get("NetworkInterfaces", ())
    own = kind.subnets or subnets_in(kind.node_config)
    if fixed and own and list(own) != fixed:
        raise BadInput(f"names its subnets, but inherits NetworkInterfaces in {fixed[0]}; keep one of the two")
    choices = (fixed, own, subnets_in(settings.node_config), settings.subnets)
    return tuple(dict.fromkeys(next(filter(None, choices), ())))


def zones_of(settings: Settings, parameters: Parameters) -> tuple[str, ...]:
    """Empty where any will do."""
    placed_in = parameters.get("Placement", {}).get("AvailabilityZone")
    return (placed_in,) if placed_in else settings.availability_zones


def merged(under: Parameters, over: Parameters) -> dict[str, Any]:
    """Mappings and tags merge key by key. Any other list replaces."""
    result = {**under, **over}
    for key in under.keys() & over.keys():
        if key == "TagSpecifications":
            result[key] = tags.as_specifications(tags.by_resource([*under[key], *over[key]]))
        elif isinstance(over[key], Mapping) and key not in _NAMES_ONE_THING:
            result[key] = merged(under[key], over[key])
    return result


def provider_defaults(settings: Settings) -> dict[str, Any]:
    profile = settings.instance_profile
    shorthands = {
        "KeyName": settings.key_name,
        "IamInstanceProfile": profile and {"Arn" if profile.startswith("arn:") else "Name": profile},
        "SecurityGroupIds": sorted(settings.security_groups),
        "SecurityGroups": sorted(settings.security_group_names),
        "TagSpecifications": tags.on_instance_and_volumes(settings.tags),
    }
    return merged({key: value for key, value in shorthands.items() if value}, settings.node_config)


def parameters_of(kind: InstanceType, settings: Settings) -> dict[str, Any]:
    parameters = merged(provider_defaults(settings), kind.node_config)
    if is_type_name(kind.name) or is_pattern(kind.name):
        parameters.setdefault("InstanceType", kind.name)
    return parameters


def drift_parameters(kind: InstanceType, settings: Settings) -> dict[str, Any]:
    """What the provider's settings add to a node. Where it is launched is no part of that."""
    defaults, parameters = provider_defaults(settings), parameters_of(kind, settings)
    added = {key: parameters[key] for key in defaults if parameters[key] != kind.node_config.get(key)}
    added |= settings.model_dump(include={"run_as", "secret_parameter"}, exclude_defaults=True)
    return {key: value for key, value in added.items() if key not in ("SubnetId", "SubnetIds")}


def over_template(parameters: Parameters, version: Parameters) -> dict[str, Any]:
    """Pinned to this version of the template, so that a replay is the same request."""
    data = version["LaunchTemplateData"]
    carried = {key: data[key] for key in _FROM_TEMPLATE if data.get(key)}
    if "MetadataOptions" in carried:
        # EC2 reports it, and takes it in no request.
        carried["MetadataOptions"] = {key: value for key, value in data["MetadataOptions"].items() if key != "State"}
    if data.get("UserData"):
        try:
            carried["UserData"] = base64.b64decode(data["UserData"]).decode()
        except ValueError:
            raise BadInput("is not text, so the autoscaler's own cannot be added to it", "UserData") from None
    pinned = {"LaunchTemplateId": version["LaunchTemplateId"], "Version": str(version["VersionNumber"])}
    return merged(checked(carried), parameters) | {"LaunchTemplate": pinned}


def asks_for_spot(parameters: Parameters) -> bool:
    return bool(parameters.get("InstanceMarketOptions", {}).get("MarketType") == "spot")


def is_type_name(name: str) -> bool:
    return bool(_TYPE_NAME.fullmatch(name))


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name
