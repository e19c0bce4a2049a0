"""The `provider` and `auth` sections."""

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
_NO_SSH = "workers set themselves up at boot, and nothing logs in to them"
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
        auth.ignore(key, _NO_SSH)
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
    native: dict[str, Any] = {"run_as": auth.text("ssh_user") or "ubuntu"}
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
    group.rest((), {"IpPermissions": "security groups are used as they are, never made or changed"}, strict=False)
    if key_name := key_pair.text("key_name"):
        native["key_name"] = key_name
        key_pair.stands_for(("provider", "key_name"), "key_name")
    key_pair.rest((), {}, strict=False)
    if part.take("aws_credentials"):
        # Going on with whichever credentials are at hand could spend another account's money.
        part.refuse("aws_credentials", "keys are not read from this file; use provider.profile or the environment")
    return native
