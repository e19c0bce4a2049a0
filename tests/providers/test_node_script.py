import json
import os
import subprocess
from dataclasses import replace

import psutil
import pytest

from autoscaler.model.amounts import Resources
from autoscaler.providers.node_script import node_script
from autoscaler.service.plugins import read_config

MACHINE = psutil.virtual_memory().total


def run(declared, looked_up=(), **entry):
    (kind,) = read_config({"available_instance_types": {"t": {"resources": declared, **entry}}}).types
    kind = replace(kind, resources=Resources(Resources.parse(dict(looked_up)) | kind.resources))
    script = node_script(kind, 'echo "$AUTOSCALER_RESOURCES"', owns_machine=True)
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("declared", "looked_up", "announced"),
    [
        ({"CPU": 999, "memory": "1MiB"}, {}, {"CPU": 999, "memory": 2**20}),
        ({"memory": "80TiB"}, {}, {"memory": MACHINE}),
        ({}, {"CPU": 999, "memory": "1MiB"}, {"CPU": os.sysconf("SC_NPROCESSORS_CONF"), "memory": MACHINE}),
    ],
)
def test_the_machine_corrects_what_was_looked_up_and_memory_that_it_lacks(declared, looked_up, announced):
    assert json.loads(run(declared, looked_up).stdout) == announced


def test_a_node_whose_setup_fails_does_not_join():
    done = run({"CPU": 1}, setup_commands=["exit_code() { return 3; }; exit_code"])
    assert (done.returncode, done.stdout) == (3, "")
