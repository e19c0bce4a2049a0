"""Checks parameters against botocore's own model of RunInstances."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from autoscaler.model.errors import BadInput, did_you_mean, shown
from autoscaler.model.values import parse_count

_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


@cache
def _run_instances() -> Any:
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    return ServiceModel(Loader().load_service_model("ec2", "service-2")).operation_model("RunInstances").input_shape


def known_type_names() -> list[str]:
    """Those of every region, retired ones too, as of this botocore."""
    return list(_run_instances().members["InstanceType"].enum)


def conformed(node_config: Mapping[str, Any]) -> dict[str, Any]:
    """With each value of the type that boto3 wants, whether or not the file quotes it."""
    if not node_config:
        return {}
    members = _run_instances().members
    # SubnetIds is Ray's addition.
    return _structure(node_config, {**members, "SubnetIds": members["SecurityGroupIds"]})


def _structure(written: object, members: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(written, Mapping):
        raise BadInput(f"expected a mapping with keys such as {next(iter(members))}, got {shown(written)}")
    for key in written:
        if key not in members:
            raise BadInput(f"is not a parameter of EC2's RunInstances{did_you_mean(str(key), members)}", str(key))
    return {key: _under(key, value, members[key]) for key, value in written.items() if value is not None}


def _under(key: str | int, written: object, shape: Any) -> Any:
    try:
        return _value(written, shape)
    except BadInput as error:
        raise error.under(key) from None


def _value(written: object, shape: Any) -> Any:
    if shape.type_name == "structure":
        return _structure(written, shape.members)
    if shape.type_name == "list":
        items = written if isinstance(written, list) else [written]
        return [_under(index, item, shape.member) for index, item in enumerate(items)]
    if shape.type_name in ("integer", "long"):
        return parse_count(written)
    if shape.type_name == "boolean":
        if str(written).lower() not in _BOOLEANS:
            raise BadInput(f"expected true or false, got {shown(written)}")
        return _BOOLEANS[str(written).lower()]
    if written is None or isinstance(written, Mapping | list):
        raise BadInput(f"expected text, got {shown(written)}")
    text = str(written).lower() if isinstance(written, bool) else str(written)
    choices = getattr(shape, "enum", ())
    # New instance types appear faster than botocore is upgraded, so EC2 itself is asked about those.
    if choices and text not in choices and shape.name != "InstanceType":
        hint = did_you_mean(text, choices)
        raise BadInput(
            f"expected one of {', '.join(choices[:8])}{', ...' * (len(choices) > 8)}, got {shown(text)}{hint}"
        )
    return text
