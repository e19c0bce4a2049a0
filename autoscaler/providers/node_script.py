"""The script that a node runs: set up, measure, join. All of a user's text in it is quoted."""

import json
import re
import shlex
from collections.abc import Sequence

from autoscaler.model.amounts import CPU, GPU, MEMORY, plain_amount
from autoscaler.model.catalogue import InstanceType
from autoscaler.providers.node_logs import START_WORKER, STEP_FUNCTION

_VARIABLES = {CPU: "AUTOSCALER_CPU", GPU: "AUTOSCALER_GPU", MEMORY: "AUTOSCALER_MEMORY"}
_MEASUREMENTS = {
    CPU: "nproc --all",
    GPU: "nvidia-smi -L | grep -c '^GPU'",
    MEMORY: """awk '/^MemTotal:/ {printf "%.0f", $2 * 1024}' /proc/meminfo""",
}
_STAY_UP = "while :; do sleep 3600; done"
# A driver may still be loading. AMD's has no tool that is always installed, and EC2 lists some Neuron chips as GPUs.
_REQUIRE_GPU = """\
autoscaler_step "look for the GPUs"
has_gpu() { [ -e /dev/kfd ] || [ -e /dev/neuron0 ] || nvidia-smi -L 2>/dev/null | grep '^GPU' >/dev/null; }
for pause in 2 4 8 16; do
  if has_gpu || ! command -v nvidia-smi >/dev/null; then break; fi
  sleep $pause
done
if ! has_gpu; then
  nvidia-smi -L >&2 || true
  echo "this type has GPUs, but nvidia-smi finds none; use an image with their driver, or declare GPU: 0" >&2
  exit 1
fi"""
_DEFINES_FUNCTIONS = re.compile(r"\w+\(\) \{.*\}", re.DOTALL)
_RAY_WRAPPER = re.compile(r"(?:in_ray_shell|on_host|bash -c) '((?:[^']|'\"'\"')*)'")
_LONGEST_TITLE = 160


def node_script(
    kind: InstanceType, join_script: str, *, owns_machine: bool, before: Sequence[str] = (), after: Sequence[str] = ()
) -> str:
    """Returns the bash script of a node, which runs the set-up commands and then `join_script`.

    Run it with AUTOSCALER_NODE_ID and the secrets in its environment. It ends when the worker does. A node that
    `owns_machine` measures its size; the size of a shared machine says nothing about the node. `before` and `after` are
    the provider's own lines around the set-up commands.
    """
    lines = [f"export AUTOSCALER_NODE_TYPE={shlex.quote(kind.name)}", set_up_script(kind, before, after)]
    if owns_machine and GPU in kind.resources and GPU not in kind.declared:
        lines.append(_REQUIRE_GPU)
    lines.append('export AUTOSCALER_PYTHON="${AUTOSCALER_PYTHON:-python3}"')
    for name, variable in _VARIABLES.items():
        if name in kind.resources:
            lines.append(f"export {variable}={plain_amount(kind.resources[name])}")
            lines += _measured(kind, name, variable) if owns_machine else []
    lines.append(f"export AUTOSCALER_RESOURCES={_resources_json(kind)}")
    return "\n".join([*lines, f"autoscaler_step {START_WORKER}", join_script or _STAY_UP, ""])


def set_up_script(kind: InstanceType, before: Sequence[str], after: Sequence[str]) -> str:
    lines = ["set -e", STEP_FUNCTION, """trap 'autoscaler_step "ended with status $?"' EXIT""", *before]
    for command in kind.setup_commands:
        if not _DEFINES_FUNCTIONS.fullmatch(command):
            lines.append(f"autoscaler_step {shlex.quote(_title(command))}")
        # In this shell, so that a command can activate an environment for the worker.
        lines.append(f"eval {shlex.quote(command)}")
    return "\n".join([*lines, *after])


def _title(command: str) -> str:
    """The command as the user wrote it, on one line."""
    if wrapped := _RAY_WRAPPER.fullmatch(command):
        command = wrapped[1].replace("'\"'\"'", "'")
    text = " ".join(command.split())
    return f"set-up command `{text[:_LONGEST_TITLE]}{'...' * (len(text) > _LONGEST_TITLE)}`"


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
