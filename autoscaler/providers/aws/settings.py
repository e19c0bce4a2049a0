"""The keys under `provider`."""

import ipaddress
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from autoscaler.config.fields import Name, Section, Texts, WrittenLabels, read_by
from autoscaler.model.errors import BadInput, shown
from autoscaler.providers.aws.tags import parse_tags


def _like(pattern: str, expected: str) -> AfterValidator:
    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise BadInput(f"expected {expected}, got {shown(text)}")
        return text

    return AfterValidator(checked)


def _split_at_commas(written: object) -> object:
    return [part.strip() for part in written.split(",") if part.strip()] if isinstance(written, str) else written


def _networks(written: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return tuple(str(ipaddress.ip_network(each, strict=False)) for each in written)
    except ValueError:
        raise BadInput(
            f"expected addresses or ranges such as 203.0.113.0/24, got {shown(', '.join(written))}"
        ) from None


_Ids = Annotated[tuple[Name, ...], BeforeValidator(_split_at_commas, json_schema_input_type=list[str] | str)]


class Settings(Section):
    region: Annotated[Name, _like(r"[a-z]+(-[a-z]+)+-\d+", "a region such as us-east-1")] | None = None
    """Left out, the one of the AWS environment or profile."""
    endpoint_url: Annotated[Name, _like(r"https?://[^\s/]+\S*", "a URL such as http://127.0.0.1:5000")] | None = None
    """An emulator such as moto. Every call goes there, and none to AWS."""
    profile: Name | None = None
    """A profile of the AWS configuration files."""
    pricing_profile: Name | None = None
    """Another profile, with which to read list prices. GovCloud's take one of a commercial account."""
    availability_zones: _Ids = ()
    """Launch only in these zones, and at one price in this order."""
    subnets: _Ids = ()
    """For types that name none. Left out, those of the default VPC."""
    security_groups: _Ids = ()
    """Security group ids."""
    security_group_names: Texts = ()
    """Security groups by name, in the subnets' VPC."""
    instance_profile: str | None = None
    """The nodes' IAM instance profile, by name or ARN."""
    key_name: Name | None = None
    """An EC2 key pair, for SSH."""
    default_image: Literal["plain", "latest_dlami"] = "plain"
    """What a type with no GPU and no ImageId boots. latest_dlami, the default in a Ray file, has Docker."""
    node_config: dict[str, Any] = {}
    """RunInstances parameters, as defaults under each type's."""
    tags: Annotated[dict[str, str], read_by(parse_tags, WrittenLabels)] = {}
    """Put on every instance and its volumes."""
    interruption_queue: Name | None = None
    """The URL or name of an SQS queue that receives spot interruption warnings."""
    secret_parameter: Annotated[Name, _like(r"[\w.-]+|/[\w./-]*", "an SSM name such as /team/secrets")] = "/autoscaler/"
    """The SSM parameter that takes the engine's secrets to nodes. After a final slash, CLUSTER/secrets is added."""
    run_as: Annotated[Name, _like(r"\w[\w.-]*", "a user name such as ubuntu")] = "root"
    """The user that runs setup_commands and the worker, in a login shell in its home."""
    bucket: Annotated[Name, _like(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "the name of an S3 bucket")] | None = None
    """An S3 bucket for files, long set-up and logs. Left out, `up` makes one."""
    ssh_from: Annotated[_Ids, AfterValidator(_networks)] = ("0.0.0.0/0",)
    """The addresses from which SSH is open, in the security group that `up` makes."""
    ingress: tuple[dict[str, Any], ...] = ()
    """More rules for that group, as EC2's IpPermissions."""
    ssh_private_key: str | None = None
    """The key file with which to log in to the head. Left out, `up` makes one."""
    use_private_ip: bool = False
    """Reach the head at its private address, as over a VPN."""

    def secret_name(self, cluster_name: str) -> str:
        is_prefix = self.secret_parameter.endswith("/")
        return f"{self.secret_parameter}{cluster_name}/secrets" if is_prefix else self.secret_parameter
