"""The config keys of the aws provider."""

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
    """Nodes are EC2 instances."""

    region: Annotated[Name, _like(r"[a-z]+(-[a-z]+)+-\d+", "a region such as us-east-1")] | None = None
    """The AWS region, such as `us-east-1`. Default: that of the AWS environment or profile."""
    endpoint_url: Annotated[Name, _like(r"https?://[^\s/]+\S*", "a URL such as http://127.0.0.1:5000")] | None = None
    """The URL of an emulator such as moto. Every call goes there, and none to AWS."""
    profile: Name | None = None
    """A profile in the AWS configuration files. Default: that of the AWS environment."""
    pricing_profile: Name | None = None
    """Another profile, used only to read list prices. GovCloud's prices need the profile of a commercial account."""
    availability_zones: _Ids = ()
    """Use only subnets in these zones. At equal prices, they are tried in this order. Default: all zones."""
    subnets: _Ids = ()
    """The subnets for types that have no `subnets` of their own. Default: those of the default VPC."""
    security_groups: _Ids = ()
    """The nodes' security groups, by id."""
    security_group_names: Texts = ()
    """The nodes' security groups, by name in the subnets' VPC."""
    instance_profile: str | None = None
    """The nodes' IAM instance profile, by name or ARN."""
    key_name: Name | None = None
    """The name of an EC2 key pair, for SSH."""
    default_image: Literal["plain", "latest_dlami"] = "plain"
    """The image of a type that has no GPU and no `ImageId`. `latest_dlami`, the default in a Ray cluster file, is the
    Deep Learning base image, which has Docker.
    """
    node_config: dict[str, Any] = {}
    """Parameters of EC2's RunInstances for all types. A type's own `node_config` overrides them."""
    tags: Annotated[dict[str, str], read_by(parse_tags, WrittenLabels)] = {}
    """Tags for every instance and its volumes: at most 44, and `Name`."""
    interruption_queue: Name | None = None
    """The URL or name of an SQS queue that receives spot interruption warnings."""
    secret_parameter: Annotated[Name, _like(r"[\w.-]+|/[\w./-]*", "an SSM name such as /team/secrets")] = "/autoscaler/"
    """The SSM parameter through which nodes get the engine's secrets. If it ends in `/`, `CLUSTER/secrets` is added."""
    run_as: Annotated[Name, _like(r"\w[\w.-]*", "a user name such as ubuntu")] = "root"
    """The user that runs `setup_commands` and the worker, in a login shell in that user's home folder."""
    bucket: Annotated[Name, _like(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "the name of an S3 bucket")] | None = None
    """An S3 bucket of yours for `files`, long set-up scripts and logs, which go under `autoscaler/CLUSTER/`. Default:
    `up` makes one.
    """
    ssh_from: Annotated[_Ids, AfterValidator(_networks)] = ("0.0.0.0/0",)
    """The addresses that may connect by SSH, in the security group that `up` makes."""
    ingress: tuple[dict[str, Any], ...] = ()
    """More rules for the security group that `up` makes, written as EC2's `IpPermissions`."""
    ssh_private_key: str | None = None
    """The private key file with which to log in to the head. Default: `up` makes one."""
    use_private_ip: bool = False
    """Whether to connect to the head at its private address, as over a VPN."""

    def secret_name(self, cluster_name: str) -> str:
        is_prefix = self.secret_parameter.endswith("/")
        return f"{self.secret_parameter}{cluster_name}/secrets" if is_prefix else self.secret_parameter
