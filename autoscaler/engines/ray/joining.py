"""The script that makes a node a Ray worker."""

import json
import shlex

from autoscaler.engines.ray.labels import for_raylet
from autoscaler.engines.ray.settings import Address, Settings
from autoscaler.engines.ray.versions import honours_temp_dir
from autoscaler.model.amounts import CPU, GPU, MEMORY
from autoscaler.model.catalogue import InstanceType

_QUEUES = ("sge", "slurm")
# By default the nodes on a machine would race each other for ports.
_SHARED_MACHINE_OPTIONS = ("--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0")
# Left to itself, each node on a machine would take 30% of all its memory for objects.
_SMALL_STORE = "store=200000000"
# Ray's rule, applied to the job's part of the machine: 30%, and at most 200 GB or, above 10 GB, what /dev/shm holds.
_STORE_OF_A_JOB = """\
store=$(awk -v shm="$(df -Pk /dev/shm | awk 'NR == 2 {print $4}')" -v cpus="$(nproc --all)" '
  function least(a, b) { return a < b ? a : b }
  function most(a, b) { return a > b ? a : b }
  function given(name, otherwise) { return ENVIRON[name] + 0 > 0 ? ENVIRON[name] + 0 : otherwise }
  /^MemAvailable:/ { free = $2 * 1024 }
  END {
    job = given("SLURM_MEM_PER_NODE", given("SLURM_MEM_PER_CPU", 0) * given("SLURM_CPUS_ON_NODE", 0)) * 2 ^ 20
    memory = least(free, job ? job : given("AUTOSCALER_MEMORY", free * given("AUTOSCALER_CPU", 1) / cpus))
    cap = least(given("RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES", 2e11), most(1e10, shm * 1024 * 0.95))
    printf "%.0f", most(8e7, least(cap, memory * given("RAY_DEFAULT_OBJECT_STORE_MEMORY_PROPORTION", 0.3)))
  }' /proc/meminfo)"""
# The rest of a looked-up machine is the object store's. providers/aws/catalogue.py plans with the same share.
_MEMORY_FOR_TASKS = (
    'RAY_OVERRIDE_RESOURCES="${RAY_OVERRIDE_RESOURCES%?}, \\"memory\\": $((AUTOSCALER_MEMORY * 7 / 10))}"'
)
# Nodes that start together in one folder pick the same names for their sockets, whose paths must also be short.
_OWN_FOLDER = """\
  parent=${RAY_TMPDIR:-/tmp}
  [ ${#parent} -le 30 ] || parent=/tmp
  own_folder=$(mktemp -d "$parent/ray.XXXXXX")
  trap 'rm -rf "$own_folder"' EXIT
  trap 'exit 143' TERM"""
# Where Ray ignores that folder, nodes on one machine start in turn: each holds a lock until its raylet has its sockets.
_IN_TURN = """\
  has_sockets() {
    for name in $(grep -lsx raylet /proc/[0-9]*/comm); do
      grep -qszxF "RAY_CLOUD_INSTANCE_ID=$RAY_CLOUD_INSTANCE_ID" "${name%/comm}/environ" &&
        [ -S "$(tr '\\0' '\\n' <"${name%/comm}/cmdline" | sed -n 's/^--raylet_socket_name=//p')" ] && return
    done
    return 1
  }
  starter=$BASHPID
  if { flock -w 300 9; } 2>/dev/null; then
    while kill -0 "$starter" 2>/dev/null && ! has_sockets; do sleep 0.2; done &
  fi 9</tmp"""

# For start commands that leave Ray in the background. It runs where Ray does, which may be in a container.
WATCH_RAYLET = """\
is_ours() { grep -qszxF "RAY_CLOUD_INSTANCE_ID=$RAY_CLOUD_INSTANCE_ID" "$1/environ"; }
for name in $(grep -lsx raylet /proc/[0-9]*/comm); do
  while is_ours "${name%/comm}"; do sleep 2; done
done
echo 'no raylet of this node is running' >&2; exit 1"""

# A raylet dies with its head, or soon after. Only then is it started again: any other death ends the node.
_SUPERVISE = """\
head_is_up() {
  $(command -v timeout >/dev/null && echo timeout 5) bash -c ': </dev/tcp/$0/$1' "$head_host" "$head_port" 2>/dev/null
}
while :; do
  run_worker &
  worker=$! lost_at=
  while kill -0 "$worker" 2>/dev/null; do
    head_is_up || lost_at=$SECONDS
    sleep 1
  done
  status=0
  wait "$worker" || status=$?
  head_is_up || lost_at=$SECONDS
  [ -n "$lost_at" ] && [ $((SECONDS - lost_at)) -lt 180 ] || exit "$status"
  echo "the Ray head was lost; waiting up to ${rejoin_timeout}s to join again" >&2
  until head_is_up; do
    [ $((SECONDS - lost_at)) -lt "$rejoin_timeout" ] || exit 1
    sleep 2
  done
done"""


def join_script(kind: InstanceType, head: Address, settings: Settings, provider: str | None, version: str) -> str:
    """`version` is the head's."""
    host, shares_machine = head.host.strip("[]"), provider in ("local", *_QUEUES)
    is_looked_up = provider == "aws" and MEMORY in kind.resources and MEMORY not in kind.declared
    own_folder = shares_machine and honours_temp_dir(version)
    exported = {
        "RAY_HEAD_IP": host,
        "RAY_HEAD_ADDRESS": str(head),
        "RAY_NODE_TYPE_NAME": kind.name,
        "RAY_OVERRIDE_LABELS": json.dumps(for_raylet(kind)),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",  # at 0 a worker takes every address for its own machine's
    }
    # Ray would otherwise count the machine's own. With two equal keys the later one stands.
    zeros = shlex.quote(json.dumps({CPU: 0, GPU: 0}).removesuffix("}") + (", " if kind.resources else ""))
    options = list(_SHARED_MACHINE_OPTIONS if shares_machine else ())
    options += [f"--node-ip-address={host}"] if host.startswith("127.") else []
    start = 'start --block --address="$RAY_HEAD_ADDRESS" ' + '--temp-dir="$own_folder" ' * own_folder
    start += '--object-store-memory="$store" ' * shares_machine
    start += shlex.join([*options, *settings.worker_options])
    return "\n".join(
        [
            *(f"export {name}={shlex.quote(value)}" for name, value in exported.items()),
            'export RAY_CLOUD_INSTANCE_ID="$AUTOSCALER_NODE_ID"',
            f'export RAY_OVERRIDE_RESOURCES={zeros}"${{AUTOSCALER_RESOURCES#?}}"',
            *([_MEMORY_FOR_TASKS] if is_looked_up else []),
            *([_STORE_OF_A_JOB if provider in _QUEUES else _SMALL_STORE] if shares_machine else []),
            'if [ -n "${RAY_AUTH_TOKEN:-}" ]; then export RAY_AUTH_MODE=token; else export RAY_AUTH_MODE=disabled; fi',
            "ulimit -Sn 65536 2>/dev/null || ulimit -Sn hard 2>/dev/null || true",
            f"head_host={shlex.quote(host)} head_port={head.port} rejoin_timeout={int(settings.rejoin_timeout)}",
            "run_worker() {",
            *([_OWN_FOLDER if own_folder else _IN_TURN] if shares_machine else []),
            # Ray's cluster files bring their own way to start: see config/ray_dialect/commands.py.
            "  if declare -F start_ray_worker >/dev/null; then",
            f"    start_ray_worker && in_ray_shell {shlex.quote(WATCH_RAYLET)}",
            f"  elif command -v ray >/dev/null; then ray {start}",
            f'  else "$AUTOSCALER_PYTHON" -m ray.scripts.scripts {start}',
            "  fi",
            "}",
            _SUPERVISE,
        ]
    )
