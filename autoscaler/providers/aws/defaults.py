"""Finds the security group, key pair and profile that `up` or `ray up` made, for a config that names none."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from autoscaler.providers.aws.account import Record, read_record
from autoscaler.providers.aws.account.record import Stored
from autoscaler.providers.aws.api import Api, Json
from autoscaler.providers.aws.lookups import Lookups
from autoscaler.providers.aws.node_config import Parameters


def head_folder(cluster_name: str) -> Path | None:
    """On the head that `up` made for this cluster, the folder with its config and environments."""
    folder = os.environ.get("AUTOSCALER_HEAD")
    return Path(folder) if folder and Path(folder, record_path(cluster_name)).exists() else None


def record_path(cluster_name: str) -> str:
    return f"config/record-of-{cluster_name}.json"


def load_record(api: Api, cluster_name: str, is_first_region: bool = True) -> Record:
    """A head has a copy of its own region's, since a role that the file names may not be allowed to read SSM."""
    folder = head_folder(cluster_name) if is_first_region else None
    if folder and (stored := Stored.parse((folder / record_path(cluster_name)).read_text(encoding="utf-8"))):
        return stored.record
    return read_record(api, cluster_name) or Record()


def group_ids(parameters: Parameters) -> list[str]:
    on_interfaces = (group for each in parameters.get("NetworkInterfaces", ()) for group in each.get("Groups", ()))
    return [*parameters.get("SecurityGroupIds", ()), *on_interfaces]


def names_groups(parameters: Parameters) -> bool:
    has_interface = any("NetworkInterfaceId" in each for each in parameters.get("NetworkInterfaces", ()))
    return bool(group_ids(parameters) or parameters.get("SecurityGroups") or has_interface)


def named_profile(parameters: Parameters) -> str | None:
    return next(iter(parameters.get("IamInstanceProfile", {}).values()), None)


def default_groups(record: Record, vpcs: Iterable[str], cluster_name: str, lookups: Lookups) -> Sequence[str]:
    if len(distinct := set(vpcs)) != 1:
        return ()
    if record.security_groups:
        return record.security_groups if distinct == {record.vpc} else ()
    # Beside Ray's group, the VPC's default one, which EC2 gives where none is named and a head may rely on.
    names = (f"ray-autoscaler-{cluster_name}", "default")
    found = {each["GroupName"]: each for each in lookups.groups("group_name", names) if each.get("VpcId") in distinct}
    return [each["GroupId"] for each in found.values()] if names[0] in found else ()


def with_defaults(parameters: Parameters, groups: Sequence[str], key_name: str, profile: str) -> Json:
    defaults = {
        "SecurityGroupIds": [] if names_groups(parameters) else sorted(groups),
        "KeyName": key_name,
        "IamInstanceProfile": profile and {"Name": profile},
    }
    return {**parameters, **{key: value for key, value in defaults.items() if value and not parameters.get(key)}}
