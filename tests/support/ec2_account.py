"""The real provider, and the real loop, above the layer in ec2.py, on its virtual clock."""

import base64

import boto3

from autoscaler.control.ledger import Ledger
from autoscaler.control.ports.provider import ProviderContext
from autoscaler.providers.aws.provider import AwsProvider
from autoscaler.service.plugins import read_config
from tests.providers.contract import order_for
from tests.support.ec2 import REGION
from tests.support.world import World

ONE_TYPE = {"m5.xlarge": {"price": 0.192}}


def written_config(types=None, provider=None, **settings):
    return {
        "cluster_name": "ours",
        "max_workers": 1000,
        "provider": {"type": "aws", "region": REGION, **(provider or {})},
        "available_instance_types": types or ONE_TYPE,
        **settings,
    }


def aws_config(types=None, provider=None, **settings):
    return read_config(written_config(types, provider, **settings))


def tags_in(request, resource="instance"):
    (found,) = (each["Tags"] for each in request["TagSpecifications"] if each["ResourceType"] == resource)
    return {tag["Key"]: tag.get("Value", "") for tag in found}


def user_data_of(client, instance_id):
    answer = client.describe_instance_attribute(InstanceId=instance_id, Attribute="userData")
    return base64.b64decode(answer["UserData"]["Value"]).decode()


class Account:
    def __init__(self, ec2, folder):
        self.ec2, self.clock, self.folder = ec2, ec2.clock, folder
        self.client = boto3.client("ec2", REGION)

    def sleep(self, seconds):
        self.clock.time += seconds

    def provider_for(self, config, secrets=None, id_prefix=""):
        context = ProviderContext(config, self.folder, self.clock, lambda: secrets or {}, id_prefix=id_prefix)
        return AwsProvider(config.provider.settings, context, self.sleep)

    def start(self, types=None, provider=None, secrets=None, **settings):
        self.config = aws_config(types, provider, **settings)
        self.provider = self.provider_for(self.config, secrets)
        return self.resolve()

    def resolve(self, config=None):
        resolved = self.provider.resolve(config or self.config)
        self.types, self.warnings = {kind.name: kind for kind in resolved.types}, "\n".join(resolved.warnings)
        return self.types

    def order(self, count=1, name=None, join_script=""):
        return order_for(self.provider, self.types[name or next(iter(self.types))], count, join_script)

    def launch(self, count=1, name=None, join_script=""):
        return [each.id for each in self.provider.launch(self.order(count, name, join_script))]

    def request(self, entry, provider=None):
        """What EC2 receives for an m5.xlarge with this entry."""
        self.start({"m5.xlarge": {"price": 0.192, **entry}}, provider)
        self.launch()
        return self.ec2.sent("RunInstances")[-1]

    def subnets(self, *zones):
        """A new VPC's id, and a subnet of it in each zone."""
        vpc = self.client.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        made = [
            self.client.create_subnet(VpcId=vpc, CidrBlock=f"10.0.{number}.0/24", AvailabilityZone=REGION + zone)
            for number, zone in enumerate(zones)
        ]
        return vpc, [each["Subnet"]["SubnetId"] for each in made]

    def image(self, architecture="x86_64"):
        name = f"/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-{architecture}"
        return boto3.client("ssm", REGION).get_parameter(Name=name)["Parameter"]["Value"]


class Ec2World(World):
    """A restart makes a new provider too."""

    def __init__(self, account, types=None, provider=None, engine=None, **settings):
        self.account, self.clock, self.engine, self.ledger = account, account.clock, engine, Ledger()
        self.written = written_config(types, provider, **settings)
        self.config = read_config(self.written)
        self._read, self.loop_clock = lambda: self.config, self.clock
        self.restart()

    def restart(self, calls=None, **options):
        self.cloud = self.account.provider_for(self.config)
        super().restart(calls, **options)

    def alive(self):
        return self.account.ec2.types()
