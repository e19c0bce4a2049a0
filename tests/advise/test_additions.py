"""Which types may be added, and what their entries say."""

import pytest

from autoscaler.advise.additions import Finder
from autoscaler.advise.changes import Change, Lever
from autoscaler.advise.rewriting import Rewriter, resolved
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Shape
from autoscaler.service.review import review

TABLE = """instance_type,vcpus,memory_gib,gpus,gpu_model,architecture,price
m5.2xlarge,8,32,0,,x86_64,0.384
m5d.2xlarge,8,32,0,,x86_64,0.452
m6a.xlarge,4,16,0,,x86_64,0.173
m6g.xlarge,4,16,0,,arm64,0.154
m7g.2xlarge,8,32,0,,arm64,0.326
m4.large,2,8,0,,x86_64,0.01
t3.xlarge,4,16,0,,x86_64,0.166
inf1.xlarge,4,8,0,,x86_64,0.02
g5.2xlarge,8,32,1,A10G,x86_64,1.212
g6.2xlarge,8,32,1,L4,x86_64,0.978
g6f.2xlarge,8,32,0,L4,x86_64,0.475
g4dn.2xlarge,8,32,1,T4,x86_64,0.752
g4ad.2xlarge,8,32,1,Radeon Pro V520,x86_64,0.541
g5g.2xlarge,8,16,1,T4g,arm64,0.556
g6.48xlarge,192,768,8,L4,x86_64,13.35
p5.48xlarge,192,2048,8,H100,x86_64,55.04
"""
AWS = "provider: {type: aws, region: us-east-1}\nmax_hourly_cost: 90\navailable_instance_types:\n"


@pytest.fixture
def find(tmp_path):
    (tmp_path / "prices.csv").write_text(TABLE)

    def found(text, shapes=(), add=(), **options):
        text, path = f"price_file: prices.csv\n{text}", tmp_path / "c.yaml"
        present, shapes = resolved(text, path), [Shape(Resources.parse(each)) for each in shapes]
        additions = Finder(path, text, present, shapes, **options).find(may_add=True)
        changes = frozenset(Change(Lever.ADD, each) if isinstance(each, str) else each for each in add)
        return Rewriter(path, text, present, additions.entries).rewritten(changes) if add else additions

    return found


@pytest.mark.parametrize(
    ("types", "options", "expected"),
    [
        ("m5.2xlarge:", {}, {"m6a.xlarge", "m5d.2xlarge"}),
        ("m7g.2xlarge:", {"allowed": ["m6*"]}, {"m6g.xlarge"}),
        ("m5d.2xlarge:", {}, set()),
        ("m5.2xlarge:", {"allowed": ["t3.*"], "excluded": ["m5d*"]}, {"t3.xlarge"}),
        ("m5.2xlarge:\n  m6a.xlarge: {max_workers: 0}", {}, {"m5d.2xlarge"}),
        ("m5.2xlarge: {node_config: {CpuOptions: {CoreCount: 4, ThreadsPerCore: 1}}}", {}, set()),
        ("g5.2xlarge: {setup_commands: [nvidia-smi]}", {"excluded": ["*.48x*"]}, {"g6.2xlarge"}),
        ("g5.2xlarge:", {"allowed": ["g*"], "excluded": ["m*", "*.48x*"]}, {"g4dn.2xlarge"}),
        ("m5.2xlarge: {price: 5}", {}, set()),
    ],
)
def test_a_type_is_offered_only_if_the_users_image_and_work_can_run_on_it(find, types, options, expected):
    assert set(find(f"{AWS}  {types}\n", **options).entries) == expected


def test_no_task_moves_to_a_gpu_with_less_memory_than_it_can_get_now(find):
    config = f"{AWS}  g5.2xlarge:\n  p5.48xlarge:\n"
    assert "g6.48xlarge" in find(config, [{"GPU": 1}]).entries
    found = find(config, [{"GPU": 1}, {"GPU": 8}])
    assert "g6.48xlarge" not in found.entries
    assert "--allow 'g4dn*'" in found.notes[0]


def test_an_added_type_is_launched_like_its_sibling_on_its_provider(find):
    text = """max_workers: 9
max_hourly_cost: 20
providers: {campus: slurm, cloud: {type: aws, region: us-east-1}}
available_instance_types:
  node: {provider: campus, resources: {CPU: 4}, price: 0}
  cpu: {provider: cloud, node_config: {InstanceType: m5.2xlarge, ImageId: ami-1}, setup_commands: [go], min_workers: 1,
        resources: {CPU: 6, licence: 1}, labels: {size: big}, price: 0.384, max_workers: 3}
  gpu: {provider: cloud, node_config: {InstanceType: g5.2xlarge, ImageId: ami-2}}
"""
    new = find(text, add=["m6a.xlarge", "g6.2xlarge"])
    assert new.text.endswith(
        """  g6.2xlarge:
    provider: cloud
    node_config: {InstanceType: g6.2xlarge, ImageId: ami-2}
  m6a.xlarge:
    resources: {CPU: 3}
    provider: cloud
    node_config: {InstanceType: m6a.xlarge, ImageId: ami-1}
    setup_commands: [go]
    max_workers: 3
"""
    )
    assert review(new.config, online=False).problems == []
    assert [kind.price for kind in new.config.types[3:]] == [0.978, 0.173]


@pytest.mark.parametrize(
    "start", ["provider: slurm\navailable_instance_types", "provider: {type: gcp}\navailable_node_types"]
)
def test_a_batch_queue_or_another_cloud_gets_no_types(find, start):
    found = find(start + ": {node: {resources: {CPU: 64}, price: 9}}")
    assert not found.entries
    assert "aws provider" in found.notes[0]


def test_added_types_do_not_lift_the_limit_on_a_pattern(find):
    new = find(AWS + "  'm5*': {total_max_workers: 3}", add=["m6a.xlarge"])
    assert new.limits == {"max_workers": 3, "max_hourly_cost": 1.356}


def test_a_ray_file_keeps_its_keys_its_fingerprints_and_what_its_limits_allow(find):
    text = """provider: {type: aws, region: us-east-1}
max_workers: 10
idle_timeout_minutes: 30  # long
head_node_type: head
available_node_types:
  head: {node_config: {InstanceType: m5.2xlarge, ImageId: ami-1}}
  gpu:
    node_config: {InstanceType: g5.2xlarge, ImageId: ami-2}
    worker_setup_commands: [go]
    max_workers: 2
"""
    old, new = (
        find(text, add=changes)
        for changes in ([Change(Lever.IDLE_TIMEOUT, "", "auto")], ["g6.48xlarge", Change(Lever.IDLE_TIMEOUT, "", "2m")])
    )
    assert old.config.settings.idle_timeout == "auto"
    assert "idle_timeout_minutes: 2  # long\n" in new.text
    assert new.limits == {"max_workers": 2, "max_hourly_cost": 2.424, "max_resources.GPU": 2}
    assert new.config.settings.max_hourly_cost == 2.424
    _, gpu, added = new.config.types
    assert (added.node_config, added.setup_commands) == (
        {"InstanceType": "g6.48xlarge", "ImageId": "ami-2"},
        gpu.setup_commands,
    )
    assert gpu.fingerprint == old.config.types[1].fingerprint
    assert review(new.config, online=False).problems == []
