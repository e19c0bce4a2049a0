"""The Ray head that `up` starts, and the Ray that nodes are given."""

import json
import shlex
from collections.abc import Callable

from autoscaler.config.cluster import Config
from autoscaler.config.schema import HeadEntry
from autoscaler.control.ports.engine import HeadService
from autoscaler.engines.ray.joining import WATCH_RAYLET
from autoscaler.engines.ray.settings import Settings, find_head
from autoscaler.engines.ray.versions import TESTED, is_supported
from autoscaler.model.amounts import CPU, GPU, plain_amount
from autoscaler.model.errors import BadInput
from autoscaler.model.software import Software, installed_version

_OWN_TOKEN = """\
if [ ! -s ~/.ray/auth_token ]; then
  (umask 077 && mkdir -p ~/.ray && od -An -N32 -tx1 /dev/urandom | tr -d ' \\n' >~/.ray/auth_token.$$ &&
    mv -n ~/.ray/auth_token.$$ ~/.ray/auth_token; rm -f ~/.ray/auth_token.$$)
fi
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN="$(cat ~/.ray/auth_token)"
"""
_START = f"""\
export RAY_CLOUD_INSTANCE_ID="$AUTOSCALER_NODE_ID" RAY_enable_autoscaler_v2=1
# `ray up` leaves this file. Without it Ray asks the metadata services of several clouds where it runs.
[ -e ~/ray_bootstrap_config.yaml ] || echo '{{}}' >~/ray_bootstrap_config.yaml
unset RAY_ADDRESS
if declare -F start_ray_head >/dev/null; then
  start_ray_head && in_ray_shell {shlex.quote(WATCH_RAYLET)}
  exit 1
fi
ray=(ray)
command -v ray >/dev/null || ray=("${{AUTOSCALER_PYTHON:-python3}}" -m ray.scripts.scripts)
exec "${{ray[@]}}" start --block --head --no-monitor --node-ip-address="$RAY_HEAD_IP" --port="${{RAY_HEAD_ADDRESS##*:}}"
"""


def ray_software() -> Software:
    version = installed_version("ray")
    return Software(
        "ray[default]",
        "ray",
        version if is_supported(version) else "",
        TESTED,
        command="ray",
        is_strict=True,
        leniency={"RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor"},
    )


def lacks_head(config: Config) -> bool:
    assert config.engine is not None
    try:
        find_head(config.engine.settings, config)
    except BadInput:
        return True
    return False


def head_service(config: Config, address: str, send: Callable[..., str]) -> HeadService:
    assert config.engine is not None
    settings: Settings = config.engine.settings
    is_elsewhere = settings.address != "auto"
    gcs = settings.address if is_elsewhere else f"{address}:{settings.head_port}"
    variables = f"export RAY_ADDRESS={shlex.quote(gcs)} RAY_HEAD_ADDRESS={shlex.quote(gcs)} RAY_HEAD_IP={address}\n"
    if settings.token_file and settings.auth_mode != "disabled":
        variables += f'export RAY_AUTH_MODE=token RAY_AUTH_TOKEN="$(cat {shlex.quote(send("engine", "token_file"))})"'
    elif settings.auth_mode == "disabled" or is_elsewhere:
        variables += "export RAY_AUTH_MODE=disabled"
    else:
        variables += _OWN_TOKEN
    if is_elsewhere:
        return HeadService(ray_software(), variables=variables)
    head = config.settings.head or HeadEntry()
    resources: dict[str, float] = {} if head.runs_tasks else {CPU: 0, GPU: 0}
    resources |= {name: plain_amount(amount) for name, amount in head.resources.items()}
    announced = {"RAY_OVERRIDE_RESOURCES": resources, "RAY_OVERRIDE_LABELS": head.labels}
    exports = "".join(f"export {name}={shlex.quote(json.dumps(value))}\n" for name, value in announced.items())
    return HeadService(ray_software(), exports + _START, settings.head_port, variables, {"engine": {"address": gcs}})
