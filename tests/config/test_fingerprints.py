"""Nodes carry these values in their tags, so a change to any of them replaces the fleets of those who upgrade."""

import time
from importlib import metadata
from textwrap import dedent

import pytest
import yaml
from moto import mock_aws

from autoscaler.config.dumping import as_yaml
from autoscaler.control.ports.clock import VirtualClock
from autoscaler.service.offline import resolve_types
from autoscaler.service.plugins import read_config
from tests.support.ec2 import Ec2
from tests.support.ec2_account import Account

AWS = "max_workers: 9\nprovider: {type: aws, region: us-east-1}\n"
RAY_TYPES = """
head_node_type: head
available_node_types:
  head: {node_config: {InstanceType: m5.large, DisableApiTermination: false}, resources: {CPU: 0}}
  cpu:
    node_config:
      InstanceType: m5.xlarge
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 100}}]
  gpu: {node_config: {InstanceType: g5.xlarge, ImageId: latest_dlami}, labels: {team: ml}}
"""
FILES = {
    "native": AWS + "available_instance_types: {m5.large: {}, g5.xlarge: {resources: {licence: 1}}, m6g.l*: {}}",
    "native, with all that the provider adds": """
        max_workers: 9
        provider:
          {type: aws, region: us-east-1, key_name: k, instance_profile: p, security_groups: [sg-1], tags: {a: b},
           run_as: ubuntu, secret_parameter: /s/, node_config: {EbsOptimized: true}, security_group_names: [default]}
        setup_commands: [pip install dask]
        available_instance_types:
          big: {node_config: {InstanceType: r5.large, UserData: "#!/bin/sh"}, setup_commands: [ls], market: both}
        """,
    "native, with accelerators under ray": AWS
    + """engine: {type: ray, address: "10.0.0.1:6379"}\navailable_instance_types:
          {g7e.2xlarge: {}, g5g.xlarge: {}, inf2.xlarge: {}, p3dn.24xlarge: {}, g6.xlarge: {resources: {GPU: 0}},
           g4dn.xlarge: {labels: {ray.io/accelerator-type: mine}}}""",
    "native, local": "provider: local\navailable_instance_types: {a: {resources: {CPU: 2, memory: 1GiB}}}",
    "ray, with no types": AWS + "auth: {ssh_user: ubuntu}",
    "ray, with types alone": AWS + RAY_TYPES,
    "ray, with the default head": AWS
    + "available_node_types: {ray.head.default: {node_config: {InstanceType: m5.large}}}",
    "ray, legacy": AWS
    + "head_node: {InstanceType: m5.large}\nworker_nodes: {InstanceType: c5.large, resources: {a: 1}}",
    "ray, with commands": RAY_TYPES
    + dedent("""
        provider:
          {type: aws, region: us-east-1, use_internal_ips: true, key_pair: {key_name: k},
           security_group: {GroupName: default, IpPermissions: [{FromPort: 1}]}}
        auth: {ssh_user: ec2-user, ssh_private_key: k.pem}
        initialization_commands: [a]
        setup_commands: [b, docker ps]
        worker_setup_commands: ["it's"]
        head_setup_commands: [c]
        head_start_ray_commands: [ray start --head --port=7]
        worker_start_ray_commands: [ray stop, ray start]
        rsync_exclude: [.git]
        file_mounts: {}
        """),
    "ray, with docker": AWS
    + RAY_TYPES
    + """docker: {image: "a:1", head_image: "b:1", run_options: [--rm, -v a:b], worker_run_options: [-x],
                 head_run_options: [-y], container_name: c}""",
    "ray, with podman for one type": AWS
    + """available_node_types:
          m5.large:
            docker: {worker_image: "a:1", use_podman: true, pull_before_run: false, run_options: [--shm-size=1g],
                     disable_automatic_runtime_detection: true}
            initialization_commands: [a]
            worker_setup_commands: [podman ps]""",
    "ray, local": "provider: local\nsetup_commands: [a]\navailable_node_types: {a: {resources: {CPU: 1}}}",
}
# By file: the types' fingerprints offline, and then as the provider resolves them.
RELEASED = {
    "native": ("89c464e293722cda 216ff0b92972a86a", "89c464e293722cda 216ff0b92972a86a 89c464e293722cda"),
    "native, with all that the provider adds": ("d521c6f2c9683acc", "d521c6f2c9683acc"),
    "native, with accelerators under ray": (
        "89c464e293722cda 89c464e293722cda 89c464e293722cda 89c464e293722cda ca171703d2a0d2bb 1d7bbc7d8ce56eaa",
        "3b8a06eef84dee73 c9d1109d224a4ceb 89c464e293722cda 8320c6859db231f9 ca171703d2a0d2bb 1d7bbc7d8ce56eaa",
    ),
    "native, local": ("58b6a7318b9a6b7b", "58b6a7318b9a6b7b"),
    "ray, with no types": ("1803784de44171c2", "1803784de44171c2"),
    "ray, with types alone": (
        "f6bfe24610f5aea8 5297074dcda4f6d9 cda667ebaf73b705",
        "f6bfe24610f5aea8 5297074dcda4f6d9 bc444e33e4c92e00",
    ),
    "ray, with the default head": ("866a20645428455b", "866a20645428455b"),
    "ray, legacy": ("eb5005e346a96aa0", "eb5005e346a96aa0"),
    "ray, with commands": (
        "f2b8540b9c6fead1 360e65ff631b848b e73bc15b3da0ba02",
        "f2b8540b9c6fead1 360e65ff631b848b f9347e41c55453a7",
    ),
    "ray, with docker": (
        "202ab583a9206863 d754ae5373fb23b2 b3c0919231098b96",
        "202ab583a9206863 d754ae5373fb23b2 667c46c86098ef58",
    ),
    "ray, with podman for one type": ("bbb68d13a10f9126", "bbb68d13a10f9126"),
    "ray, local": ("27f1880be819a962", "27f1880be819a962"),
}


@pytest.fixture(scope="module")
def account(tmp_path_factory):
    with mock_aws(), Ec2(VirtualClock(time.time())).installed() as ec2:
        yield Account(ec2, tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def one_version_of_ray(monkeypatch):
    """A Ray file's default set-up names it."""
    installed = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "2.61.0" if name == "ray" else installed(name))


def fingerprints(config, account):
    offline = resolve_types(config).types
    resolved = account.provider_for(config).resolve(config).types if config.provider.name == "aws" else offline
    return tuple(" ".join(kind.fingerprint for kind in types) for types in (offline, resolved))


@pytest.mark.parametrize("name", FILES)
def test_a_released_config_keeps_its_fingerprints(name, account):
    config = read_config(yaml.safe_load(FILES[name]))
    assert (fingerprints(config, account), config.obstacles) == (RELEASED[name], ())


@pytest.mark.parametrize("name", FILES)
def test_so_does_its_native_form_as_a_file(name, account, tmp_path):
    (tmp_path / "written.yaml").write_text(dedent(FILES[name]))
    written = read_config(tmp_path / "written.yaml")
    (tmp_path / "native.yaml").write_text(as_yaml(written.native))
    native = read_config(tmp_path / "native.yaml")
    assert (native.types, native.settings, native.engine) == (written.types, written.settings, written.engine)
    assert fingerprints(native, account) == RELEASED[name]


def test_text_that_looks_like_something_else_survives_the_native_form(tmp_path):
    texts = ["1e9", "010", "no", "~", "2026-01-01", "a:\u00a0b", "\U0001f600", "a\n\tb \n", "x " * 200]
    entry = {"node_config": {str(number): text for number, text in enumerate(texts)}, "price": 1e-7}
    written = read_config({"available_instance_types": {"a": entry}, "setup_commands": texts})
    (tmp_path / "native.yaml").write_text(as_yaml(written.native))
    assert read_config(tmp_path / "native.yaml").types == written.types


def test_a_types_processes_are_part_of_what_its_nodes_are_launched_with():
    types = {"plain": {"resources": {"CPU": 4}}, "split": {"resources": {"CPU": 4}, "processes": 2}}
    config = read_config({"engine": "push", "available_instance_types": types})
    plain, split = config.types
    assert (plain.processes, split.processes) == (None, 2)
    assert plain.fingerprint != split.fingerprint
    assert [each for each in config.warnings if "split.processes: is for Dask" in each]
