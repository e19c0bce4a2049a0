"""The config that `init` writes, put together from a provider's part and an engine's."""

import json
from dataclasses import dataclass

import yaml

from autoscaler.model.errors import BadInput
from autoscaler.service.plugins import read_config


@dataclass(frozen=True)
class _Provider:
    section: str
    types: str
    loop_host: str | None  # how its nodes reach this machine; None where `up` starts a head


_LOCAL_TYPES = """\
  # Each node is a process on this machine. The prices are made up, and only rank the types.
  small:
    resources: {CPU: 1, memory: 1GiB}
    price: 0.05
  large:
    resources: {CPU: 4, memory: 4GiB}
    price: 0.16
"""
_AWS_TYPES = """\
  # Each key is an EC2 type. Sizes and prices that you leave out are looked up: see `autoscaler types --online`.
  m6i.large:
    resources: {CPU: 2, memory: 8GiB}
    price: 0.096
  c6i.2xlarge:
    resources: {CPU: 8, memory: 16GiB}
    price: 0.34
  g4dn.xlarge:
    resources: {CPU: 4, GPU: 1, memory: 16GiB}
    price: 0.526
    max_workers: 2
  # A wider choice lowers the bill, and one entry can stand for a whole family:
  # r6i.*: {market: both}
"""
_AWS_HEAD = """\
head:                        # `autoscaler up` launches it, to run the engine's head or scheduler and the loop
  instance_type: m6i.large
packages: []                 # beside the engine: [pandas==2.2.3], or requirements.txt
files_exclude_from: .gitignore
workdir: ~/app
"""
_THIS_FOLDER = 'files: {"~/app": .}          # this file\'s folder goes to the head and to every node\n'
_SOME_FOLDER = '# files: {"~/app": ./app}    # a folder that goes to the head and to every node\n'
_QUEUE_TYPES = """\
  # Each node is one job of this size. The prices only rank the types, so any unit of cost will do.
  small:
    resources: {CPU: 2, memory: 8GiB}
    price: 0.10
  large:
    resources: {CPU: 8, memory: 32GiB}
    price: 0.38
"""
_LOOPBACK, _PLACEHOLDER = "127.0.0.1", "10.0.0.10"

PROVIDERS = {
    "local": _Provider("  type: local\n", _LOCAL_TYPES, _LOOPBACK),
    "aws": _Provider(
        "  type: aws                  # credentials come from the usual AWS profile, variables or role\n"
        "  region: us-east-1\n"
        "  run_as: ec2-user\n"
        "  # ssh_from: 203.0.113.0/24 # SSH is open to everywhere, by key, unless this narrows it\n",
        _AWS_TYPES,
        None,
    ),
    "slurm": _Provider(
        "  type: slurm\n  # walltime: 4h             # a node takes no new work as its end nears\n",
        _QUEUE_TYPES,
        _PLACEHOLDER,
    ),
    "sge": _Provider(
        "  type: sge\n  parallel_environment: smp  # CHANGE: the one that gives several slots on one host\n",
        _QUEUE_TYPES,
        _PLACEHOLDER,
    ),
}

ENGINES = {
    "none": """\
# With no engine, only requests launch nodes and keep them up. Try: autoscaler request --cpus 4 --ttl 10m
""",
    "dask": """\
engine:
  type: dask
  # Start it with `dask scheduler`.{change}
  address: tcp://{host}:8786
""",
    "ray": """\
engine:
  type: ray
  # Start it with `ray start --head --no-monitor`.{change}
  address: {host}:6379
""",
    "luigi": """\
engine:
  type: luigi
  # Start it with `autoscaler luigid`.{change}
  address: http://{host}:8082
  # module: my_tasks         # the module with your tasks, which each node imports
""",
    "push": """\
engine:
  type: push                 # your own scheduler reports its demand and its nodes over HTTP
  # command: my-worker       # what each new node runs
""",
}
_OWN_DASK_SCHEDULER = """\
engine:
  type: dask                 # with no address, `autoscaler run` starts a scheduler and prints where it is
"""
_API_FOR_NODES = """\
api:                         # nodes report here
  host: {host}            # CHANGE: this machine's private address
  port: 8799
  # tls_cert: api.pem
"""

_EDITS_HERE = "A running loop picks up edits to the limits and the types."
_EDITS_ON_A_HEAD = "After an edit, `autoscaler up` sends it to the running cluster."

_TEMPLATE = """\
# Check this file with `autoscaler validate`. {edits}
cluster_name: {name}
max_workers: 10              # the most nodes, all types together
max_hourly_cost: 5           # dollars
idle_timeout: auto           # how long a node may idle before it is terminated, or a time such as 5m

provider:
{provider}
{engine}
available_instance_types:
{types}"""


def checked_name(name: str) -> str:
    try:
        return read_config({"cluster_name": name, "available_instance_types": {"any": {}}}).settings.cluster_name
    except BadInput as error:
        raise BadInput(f"--name: {str(error).partition('cluster_name: ')[2]}") from None


def starter_config(provider: str, engine: str, name: str, is_in_project: bool = True) -> str:
    """Raises BadInput for a name that a cluster cannot have. A folder such as the user's home is no project."""
    name = checked_name(name)
    chosen = PROVIDERS[provider]
    return _TEMPLATE.format(
        name=name if name[0].isalpha() and yaml.safe_load(name) == name else json.dumps(name),
        edits=_EDITS_ON_A_HEAD if chosen.loop_host is None else _EDITS_HERE,
        provider=chosen.section,
        engine=_engine_part(engine, chosen.loop_host, is_in_project),
        types=chosen.types,
    )


def _engine_part(engine: str, host: str | None, is_in_project: bool) -> str:
    if host is None:
        lines = ENGINES[engine].splitlines(keepends=True)
        files = _THIS_FOLDER if is_in_project else _SOME_FOLDER
        return "".join([*(line for line in lines if "{" not in line), "\n", _AWS_HEAD, files])
    if host == _LOOPBACK:
        return _OWN_DASK_SCHEDULER if engine == "dask" else ENGINES[engine].format(host=host, change="")
    part = ENGINES[engine] + (_API_FOR_NODES if engine == "push" else "")
    return part.format(host=host, change=" CHANGE the host to one at which nodes reach it.")
