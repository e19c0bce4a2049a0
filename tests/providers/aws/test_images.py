"""The image that a type boots, its drivers, and its root volume."""

import copy

import boto3
import pytest
from botocore.loaders import Loader
from botocore.model import ServiceModel
from moto.ec2.models.instance_types import INSTANCE_TYPE_OFFERINGS, INSTANCE_TYPES, InstanceType, InstanceTypeBackend

from autoscaler.model.errors import BadInput
from autoscaler.providers.aws import images, node_config
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.lookups import Lookups
from autoscaler.providers.aws.resolution import Resolution
from autoscaler.service.offline import resolve_types
from autoscaler.service.plugins import read_config
from tests.support.ec2 import REGION
from tests.support.ec2_account import Ec2World, aws_config

RAY = {"type": "ray", "address": "10.0.0.1:6379"}
IMAGE_GIB = 15  # of every image in moto


@pytest.fixture
def publish(account, monkeypatch, tmp_path):
    """moto has only Amazon Linux, and nobody may write under /aws/."""
    names = {"_NVIDIA": "dlami-{system}", "_NEURON": "neuron-{system}", "_UBUNTU": "ubuntu"}
    for constant, name in names.items():
        monkeypatch.setattr(images, constant, f"/{tmp_path.name}/{name}")

    def publish(name):
        image = account.client.copy_image(Name=name, SourceImageId=account.image(), SourceRegion=REGION)["ImageId"]
        boto3.client("ssm", REGION).put_parameter(Name=f"/{tmp_path.name}/{name}", Value=image, Type="String")
        return image

    return publish


@pytest.fixture
def retired_types(monkeypatch):
    """moto no longer has these."""
    for name, like in (("g4ad.xlarge", "g4dn.xlarge"), ("a1.large", "c6g.large")):
        described = copy.deepcopy(INSTANCE_TYPES[like]) | {"InstanceType": name}
        for card in described.get("GpuInfo", {}).get("Gpus", ()):
            card.update(Manufacturer="AMD", Name="Radeon Pro V520")
        monkeypatch.setitem(INSTANCE_TYPES, name, described)
        known = InstanceTypeBackend.instance_types
        monkeypatch.setattr(InstanceTypeBackend, "instance_types", [*known, InstanceType(name)])
        regions = INSTANCE_TYPE_OFFERINGS["availability-zone"]
        monkeypatch.setitem(regions, REGION, [*regions[REGION], {"InstanceType": name, "Location": "us-east-1a"}])


def ray_request(account, written, **keys):
    types = {"cpu": {"node_config": {"InstanceType": "m5.large", **written}}}
    account.config = read_config({"provider": {"type": "aws", "region": REGION}, "available_node_types": types, **keys})
    account.provider = account.provider_for(account.config)
    account.resolve()
    return account.order().request


def root(size, **more):
    return {"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": size, **more}}


def new_root(size, **more):
    return root(size, **{"VolumeType": "gp3", "DeleteOnTermination": True, **more})


def test_a_ray_file_with_no_image_boots_the_deep_learning_one_as_in_ray(account, publish):
    ubuntu = publish("ubuntu")
    assert ray_request(account, {}, docker={"image": "a:1"})["ImageId"] == ubuntu
    assert "so it boots plain Ubuntu, with no GPU drivers or Docker" in account.warnings
    dlami = publish("dlami-ubuntu-24.04")
    assert ray_request(account, {}, docker={"image": "a:1"})["ImageId"] == dlami
    assert account.request({}, {"run_as": "ubuntu"})["ImageId"] == ubuntu
    assert account.request({}, {"default_image": "latest_dlami"})["ImageId"] == dlami


def test_neuron_types_boot_the_neuron_image(account, publish):
    image = publish("neuron-amazon-linux-2023")
    account.start({"inf2.xlarge": {}, "trn3.48xlarge": {}})
    assert [account.order(name=name).request["ImageId"] for name in account.types] == [image] * 2


@pytest.mark.parametrize(
    ("name", "lack"),
    [
        ("p3dn.24xlarge", "NVIDIA's proprietary driver"),
        ("g4ad.xlarge", "AMD's amdgpu driver"),
        ("g6f.large", "NVIDIA's GRID driver"),
        ("inf1.xlarge", "Neuron driver 2.24"),
        ("a1.large", "Amazon Linux 2023 does not run on"),
    ],
)
def test_a_type_that_the_default_image_cannot_serve_is_refused_and_the_others_go_on(account, retired_types, name, lack):
    account.start({name: {}, "m5.large": {}})
    with pytest.raises(BadInput, match=lack):
        account.order(name=name)
    assert lack in account.warnings
    assert [lack in problem for problem in account.provider.diagnose(account.config)] == [True]
    assert len(account.launch(name="m5.large")) == 1


def test_the_loop_buys_no_such_node_and_says_why(account, ec2):
    world = Ec2World(account, {"p3dn.24xlarge": {"price": 31}})
    world.request(1, GPU=8)
    world.run_for(60)
    assert (world.alive(), "proprietary driver" in "".join(world.log())) == ([], True)


@pytest.mark.parametrize(
    "entry",
    [
        {"node_config": {"ImageId": "ami-00000001"}},
        {"resources": {"GPU": 0}},
        {"setup_commands": ["dnf install -y nvidia-driver"]},
    ],
)
def test_it_is_bought_with_an_image_or_a_driver_of_its_own_or_with_no_use_for_the_gpu(account, entry):
    account.start({"p3dn.24xlarge": entry})
    assert account.order().request["InstanceType"] == "p3dn.24xlarge"


def test_bounds_and_patterns_pass_over_such_types(account, retired_types, few_families):
    wide = {"any": {"match": {"architecture": ["arm64", "x86_64"], "CPU": [2, 4], "memory": [0, "16GiB"]}}}
    families = {name.partition(".")[0] for name in account.start(wide)}
    assert families & {"g4ad", "a1", "m1", "c1", "g6f", "g4dn", "c6g"} == {"g4dn", "c6g"}
    own = {"node_config": {"ImageId": account.image()}}
    assert "g4ad.xlarge" not in account.start({"any": {"match": {"GPU": 1}, **own}})
    assert list(account.start({"g4*.xlarge": {}})) == ["g4dn.xlarge"]
    assert "p3dn.24xlarge" not in account.start({"any": {"match": {"GPU": 8}}})
    assert "p3dn.24xlarge" in account.start({"any": {"match": {"GPU": 8}, **own}})
    assert list(account.start({"p3dn.*": {}})) == ["p3dn.24xlarge"]
    assert "proprietary driver" in account.warnings


def test_so_they_do_offline(tmp_path):
    rows = ["p3dn.24xlarge,96,786432,8,31", "g4ad.xlarge,4,16384,1,0.38", "g4dn.xlarge,4,16384,1,0.53"]
    (tmp_path / "p.csv").write_text("\n".join(["instance_type,vcpus,memory_mib,gpus,usd_per_hour", *rows]))
    config = aws_config({"any": {"match": {"GPU": {"min": 1}}}}, price_file=str(tmp_path / "p.csv"))
    assert [kind.name for kind in resolve_types(config).types] == ["g4dn.xlarge"]


def test_an_image_that_is_not_shared_rests_only_its_type(account, ec2):
    world = Ec2World(account, {"m5.xlarge": {"price": 0.2}, "m5.4xlarge": {"price": 0.9}})
    ec2.refuse("RunInstances", "AuthFailure", message="Not authorized for images: [ami-00000001]")
    world.request(1, CPU=4)
    world.run_for(10)
    assert world.alive() == ["m5.4xlarge"]


def test_accelerators_have_rays_own_names(account):
    rays = pytest.importorskip("ray.util.accelerators.accelerators", reason="Ray is not installed (extra: ray)")
    from ray._private.label_utils import validate_node_label_syntax

    types = account.start({"g*.2xlarge": {}, "p*": {}, "inf2.xlarge": {}, "trn1.2xlarge": {}}, engine=RAY)
    names = {name: kind.labels["ray.io/accelerator-type"] for name, kind in types.items()}
    for name, kind in types.items():
        validate_node_label_syntax(kind.node_labels)
        assert [key for key in kind.resources if ":" in key] == [f"accelerator_type:{names[name]}"]
    assert (names["g7e.2xlarge"], names["g6e.2xlarge"]) == (rays.NVIDIA_RTX_PRO_6000, rays.NVIDIA_L40S)
    assert names["inf2.xlarge"] == names["trn1.2xlarge"] == rays.AWS_NEURON_CORE


def test_the_root_volume_holds_the_image_an_environment_spill_and_the_files(account):
    config = aws_config({"m5.large": {}, "r5.24xlarge": {}})
    settings = config.provider.settings
    lookups = Lookups(Api(settings, account.clock, account.sleep), Cache(settings, settings.region), account.clock)
    resolution = Resolution(config, REGION, lookups, extra_gib=5)
    resolution.look_up()
    assert [entry.parameters["BlockDeviceMappings"] for entry, _ in resolution.entries] == [
        [new_root(IMAGE_GIB + 30 + 8 + 5)],
        [new_root(IMAGE_GIB + 30 + 200 + 5)],
    ]


DATA = {"DeviceName": "/dev/sdf", "Ebs": {"VolumeSize": 500}}
DEFAULT_GIB = IMAGE_GIB + 30 + 16


@pytest.mark.parametrize(
    ("written", "sent", "warning"),
    [
        ([root(20)], [root(20)], ""),
        ([DATA], [new_root(DEFAULT_GIB), DATA], ""),
        (
            [{"DeviceName": "/dev/xvda", "Ebs": {"Encrypted": True, "VolumeType": "gp2"}}],
            [new_root(DEFAULT_GIB, Encrypted=True, VolumeType="gp2")],
            "",
        ),
        ([root(10)], [root(DEFAULT_GIB)], "10 GiB is less than the 15 GiB of the default image"),
        ([root(90) | {"DeviceName": "/dev/sda1"}], [root(90) | {"DeviceName": "/dev/sda1"}], "is /dev/xvda"),
    ],
)
def test_what_the_config_says_of_volumes_stands(account, written, sent, warning):
    assert account.request({"node_config": {"BlockDeviceMappings": written}})["BlockDeviceMappings"] == sent
    assert warning in account.warnings if warning else account.warnings == ""


def test_a_size_below_that_of_a_named_image_is_a_problem(account):
    config = aws_config({"m5.large": {"node_config": {"ImageId": account.image(), "BlockDeviceMappings": [root(8)]}}})
    (problem,) = account.provider_for(config).diagnose(config)
    assert "8 GiB is less than the 15 GiB of ami-" in problem


def test_a_templates_volumes_and_metadata_options_are_kept_without_their_state(account, ec2, monkeypatch):
    data = {"BlockDeviceMappings": [root(20)], "MetadataOptions": {"HttpPutResponseHopLimit": 3}}
    account.client.create_launch_template(LaunchTemplateName="sized", LaunchTemplateData=data)
    described = Lookups.template

    def as_ec2_does(self, reference):
        version = described(self, reference)
        version["LaunchTemplateData"]["MetadataOptions"]["State"] = "applied"
        return version

    monkeypatch.setattr(Lookups, "template", as_ec2_does)
    account.start({"m5.large": {"node_config": {"LaunchTemplate": {"LaunchTemplateName": "sized"}}}})
    request = account.order().request
    assert request["MetadataOptions"] == {"HttpPutResponseHopLimit": 3, "HttpTokens": "required"}
    assert request["BlockDeviceMappings"] == [root(20)]


def test_nothing_else_that_is_taken_from_a_template_is_unknown_to_a_launch():
    def paths(shape, *above):
        while shape.type_name == "list":
            shape = shape.member
        members = shape.members if shape.type_name == "structure" else {}
        return {above}.union(*(paths(member, *above, key) for key, member in members.items()))

    model = ServiceModel(Loader().load_service_model("ec2", "service-2"))
    unknown = paths(model.shape_for("ResponseLaunchTemplateData")) - paths(model.shape_for("RunInstancesRequest"))
    assert {path for path in unknown if path[0] in node_config._FROM_TEMPLATE} == {("MetadataOptions", "State")}
