"""The script that a node runs: set up, measure, join. All of a user's text in it is quoted."""

import json
import shlex

from autoscaler.model.amounts import CPU, GPU, MEMORY, plain_amount
from autoscaler.model.catalogue import InstanceType

_VARIABLES = {CPU: "AUTOSCALER_CPU", GPU: "AUTOSCALER_GPU", MEMORY: "AUTOSCALER_MEMORY"}
_MEASUREMENTS = {
    CPU: "nproc --all",
    GPU: "nvidia-smi -L | grep -c '^GPU'",
    MEMORY: """awk '/^MemTotal:/ {printf "%.0f", $2 * 1024}' /proc/meminfo""",
}
_STAY_UP = "while :; do sleep 3600; done"


def node_script(kind: InstanceType, join_script: str, *, owns_machine: bool) -> str:
    """Bash, to be run with AUTOSCALER_NODE_ID and the secrets in its environment. It ends when the worker does.

    A node that shares its machine is not measured, as the machine's size says nothing about its own.
    """
    lines = ["set -e", f"export AUTOSCALER_NODE_TYPE={shlex.quote(kind.name)}"]
    # In this shell, so that a command can activate an environment for the worker.
    lines += [f"eval {shlex.quote(command)}" for command in kind.setup_commands]
    lines.append('export AUTOSCALER_PYTHON="${AUTOSCALER_PYTHON:-python3}"')
    for name, variable in _VARIABLES.items():
        if name in kind.resources:
            lines.append(f"export {variable}={plain_amount(kind.resources[name])}")
            lines += _measured(kind, name, variable) if owns_machine else []
    lines.append(f"export AUTOSCALER_RESOURCES={_resources_json(kind)}")
    return "\n".join([*lines, join_script or _STAY_UP, ""])


def _measured(kind: InstanceType, name: str, variable: str) -> list[str]:
    """A looked-up amount gives way to the machine's. A declared one stands, except memory that the machine lacks."""
    if name in kind.declared and name != MEMORY:
        return []
    is_usable = '[ "${found:-0}" -gt 0 ]'
    lines = [f"found=$({_MEASUREMENTS[name]}) 2>/dev/null || found=0"]
    if name in kind.declared:
        lines.append(f"{variable}={plain_amount(kind.declared[name])}")
        is_usable += f' && [ "$found" -lt "${variable}" ]'
    return [*lines, f"if {is_usable}; then {variable}=$found; fi"]


def _resources_json(kind: InstanceType) -> str:
    entries = [
        shlex.quote(f"{json.dumps(name)}: ") + (f'"${_VARIABLES[name]}"' if name in _VARIABLES else str(amount))
        for name, amount in kind.resources.plain().items()
    ]
    return "'{'" + "', '".join(entries) + "'}'"
