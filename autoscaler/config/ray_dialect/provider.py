"""Translates a Ray file's `provider` and `auth` sections."""

from collections.abc import Callable, Collection
from typing import Any

from autoscaler.config.ray_dialect.reading import Part
from autoscaler.model.errors import BadInput, shown

ProviderKeys = Callable[[str], Collection[str]]  # raises BadInput for a provider that does not exist

_RAYS_OTHER_CLOUDS = (
    *("gcp", "azure", "aliyun", "vsphere", "kubernetes", "kuberay", "spark", "external", "staroid"),
    *("fake_multinode", "fake_multinode_docker", "readonly"),
)
_ON_PREMISES_KEYS = ("head_ip", "worker_ips", "coordinator_address")
_NO_SSH = "nothing logs in to these workers"
_OWN_SSH = "only ssh_user and ssh_private_key are used"
_IGNORED = {
    "cache_stopped_nodes": "idle nodes are terminated, never stopped",
    "use_internal_ips": _NO_SSH,
    "cloudwatch": "install the agent in setup_commands",
}


def translate_provider(top: Part, provider_keys: ProviderKeys) -> tuple[dict[str, Any] | None, str]:
    """The native section, or None for a provider that cannot be run; and the provider's name."""
    written = top.take("provider")
    part = top.holding("provider", {"type": written} if isinstance(written, str) else written)
    auth, name = top.part("auth"), (part.text("type") or "").lower()
    if written and not name:
        raise part.error("type", "is required")
    native: dict[str, Any] | None = None
    if name == "local" and (key := next((key for key in _ON_PREMISES_KEYS if key in part), None)):
        part.refuse(key, "machines reached by SSH are not supported; here `local` runs workers on this machine")
        name = "on-premises"
    elif name not in ("", "none") and (keys := _keys_of(name, part, provider_keys)) is not None:
        native = _aws(part, auth) if name == "aws" else {}
        native |= {"type": name, **part.rest(keys, _IGNORED, strict=False)}
    for key in auth.unread():
        auth.ignore(key, _OWN_SSH if name == "aws" else _NO_SSH)
    return native, name


def _keys_of(name: str, part: Part, provider_keys: ProviderKeys) -> Collection[str] | None:
    try:
        return provider_keys(name)
    except BadInput as error:
        if name not in _RAYS_OTHER_CLOUDS:
            raise error.under("provider", "type") from None
    part.refuse("type", f"nodes cannot be launched on {shown(name)}; plan and simulate work without a provider")
    return None


def _aws(part: Part, auth: Part) -> dict[str, Any]:
    native: dict[str, Any] = {"run_as": auth.text("ssh_user") or "ubuntu", "default_image": "latest_dlami"}
    if "run_as" not in part:
        auth.stands_for(("provider", "run_as"), "ssh_user")
    zones = [zone.strip() for line in part.lines("availability_zone") or () for zone in line.split(",")]
    if any(zones):
        native["availability_zones"] = list(dict.fromkeys(filter(None, zones)))
        part.stands_for(("provider", "availability_zones"), "availability_zone")
    group, key_pair = part.part("security_group"), part.part("key_pair")
    if group_name := group.text("GroupName"):
        native["security_group_names"] = [group_name]
        group.stands_for(("provider", "security_group_names"), "GroupName")
    native |= _for_up(part, auth, group)
    group.rest((), {}, strict=False)
    if key_name := key_pair.text("key_name"):
        native["key_name"] = key_name
        key_pair.stands_for(("provider", "key_name"), "key_name")
    key_pair.rest((), {}, strict=False)
    if part.take("aws_credentials"):
        # Going on with whichever credentials are at hand could spend another account's money.
        part.refuse("aws_credentials", "keys are not read from this file; use provider.profile or the environment")
    return native


def _for_up(part: Part, auth: Part, group: Part) -> dict[str, Any]:
    native: dict[str, Any] = {}
    with auth.ignoring_errors():
        if key_file := auth.text("ssh_private_key"):
            native["ssh_private_key"] = key_file
            if "ssh_private_key" not in part:
                auth.stands_for(("provider", "ssh_private_key"), "ssh_private_key")
    with part.ignoring_errors():
        if part.flag("use_internal_ips"):
            native["use_private_ip"] = True
    with group.ignoring_errors():
        if rules := group.take("IpPermissions"):
            if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
                raise group.error("IpPermissions", f"expected a list of rules, got {shown(rules)}")
            native["ingress"] = rules
            if "ingress" not in part:
                group.stands_for(("provider", "ingress"), "IpPermissions")
    return native
