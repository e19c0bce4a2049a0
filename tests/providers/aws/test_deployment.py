"""`up` and `down` against moto, where nothing boots. Every call is checked against the operator's policy."""

import functools
import json
from collections import Counter
from unittest import mock

import pytest
import yaml
from moto.core import DEFAULT_ACCOUNT_ID as ACCOUNT

from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.providers.aws.account.permissions import policy
from autoscaler.providers.aws.deployment import package
from autoscaler.providers.aws.deployment.cluster import Cluster
from autoscaler.providers.aws.errors import AwsError
from autoscaler.service.heads import rollout_of
from autoscaler.service.plugins import read_config
from autoscaler.service.shutdown import Shutdown
from tests.support.aws_setup import CLUSTER, NAMES, aws_fixture, client, without  # noqa: F401
from tests.support.ec2 import lose_reply
from tests.support.ec2_account import tags_in, written_config
from tests.support.iam import RELEASED_POLICY, scope_of

_installed_versions = functools.cache(package.installed_versions)


class Killed(BaseException):
    pass


class User:
    def __init__(self, account, aws):
        self.account, self.aws, self.ec2 = account, aws, account.ec2
        aws.iam.operator = policy("operator", scope_of(CLUSTER))

    def config(self, for_head=True, provider=None, **keys):
        written = written_config(provider=provider, cluster_name=CLUSTER, head={"price": 0.1}) | keys
        return read_config(written, for_head)

    def rollout(self, **keys):
        return rollout_of(Cluster(self.config(**keys), self.account.clock, self.account.sleep))

    def up(self, waits=False, **keys):
        head_id = (rollout := self.rollout(**keys)).carry_out(mock.Mock())
        if waits:
            rollout.wait(mock.Mock(), self.account.folder)
        return head_id

    def down(self):
        Shutdown(self.config(), None, self.account.clock, self.account.sleep).carry_out()

    def sent(self, name):
        store = Cluster(self.config(), self.account.clock).store
        chunks = store.get_json("head/manifest.json")["entries"][f"~/head/{name}"]["chunks"]
        return b"".join(store.get(f"head/chunks/{each}") for each in chunks)

    def start_loop(self, secrets=None, **keys):
        """The provider, as `run` has it."""
        self.account.config = self.config(**keys)
        self.account.provider = self.account.provider_for(self.account.config, secrets)
        self.account.resolve()
        self.account.provider.before_launching(lambda *_: None)
        return self.account.provider


@pytest.fixture
def user(aws, account, monkeypatch):
    monkeypatch.setattr(package, "archive", lambda: b"the package")
    monkeypatch.setattr(package, "installed_versions", _installed_versions)
    # With fewer objects to send, and no prices to ask for.
    monkeypatch.setattr("autoscaler.providers.aws.deployment.order._TOOLS", ())
    monkeypatch.setattr("autoscaler.providers.aws.deployment.rollout.warnings_of", lambda config: [])
    return User(account, aws)


def test_planning_changes_nothing_and_says_what_it_costs(user, aws):
    types = {"m5.xlarge": {"price": 0.2, "min_workers": 2}}
    rollout = user.rollout(available_instance_types=types, max_hourly_cost=3)
    assert rollout.cost.startswith("$0.10/h for the head, $0.40/h for min_workers, at most $3.00/h for all workers")
    assert rollout.actions[-1].startswith("launch the head (m6i.large)")
    assert (aws.changes, aws.state()) == ([], {})


@pytest.mark.parametrize("is_carried_out", [False, True])
@pytest.mark.parametrize("killed_at", ["head/manifest.json", "head/launch.json", "RunInstances", "the id"])
def test_killed_around_the_launch_and_run_again_it_makes_one_head(user, aws, ec2, killed_at, is_carried_out):
    def kill(operation, parameters, send):
        name = "the id" if b'"id": "i-' in parameters.get("Body", b"") else parameters.get("Key", operation)
        if not name.endswith(killed_at):
            return send()
        if is_carried_out:
            send()
        raise Killed

    ec2.listing_lag, aws.around = 100, kill
    with pytest.raises(Killed):
        user.up()
    aws.around = lambda operation, parameters, send: send()
    # Other parameters, with which a new launch could not be taken for the first.
    assert [user.up(head={"price": 0.1, "instance_type": "m5.large"}), user.up()] == [ec2.alive()[0].id] * 2
    assert len(ec2.alive()) == 1


def test_two_at_once_a_lost_reply_a_new_profile_and_an_empty_zone_make_one_head(user, aws, ec2):
    def overtake(operation, parameters, send):
        if parameters.get("Key", "").endswith("launch.json") and not others:
            others.append(None)
            others.append(user.up())
        return send()

    others, ec2.listing_lag, aws.around = [], 100, overtake
    ec2.stock = lambda name, zone, market: 0 if zone.endswith("a") else 5
    ec2.refuse("RunInstances", "InvalidParameterValue", 7, "Invalid IAM Instance Profile name")
    ec2.after["RunInstances"].append(lose_reply)
    assert [user.up()] == others[1:] == [each.id for each in ec2.alive()]


def test_the_head_is_no_worker_and_workers_get_what_was_made(user, ec2):
    head_id = user.up()
    provider = user.start_loop()
    (worker,) = user.account.launch()
    head, node = ec2.sent("RunInstances")
    assert ([each.id for each in provider.list()], provider.listed_head().id) == ([worker], head_id)
    assert [each["IamInstanceProfile"]["Name"] for each in (head, node)] == [NAMES.head, NAMES.node]
    assert (head["KeyName"], head["SecurityGroupIds"]) == (node["KeyName"], node["SecurityGroupIds"])
    assert [each["InstanceInitiatedShutdownBehavior"] for each in (head, node)] == ["stop", "terminate"]
    assert (provider.listed_head().price, tags_in(head)["Name"]) == (0.1, "demo-head")


def test_a_stopped_head_is_started_and_an_ended_one_is_replaced_once_its_workers_have_gone(user, ec2):
    first = user.up()
    client("ec2").stop_instances(InstanceIds=[first])
    assert (user.up(), ec2.alive()[0].state) == (first, "running")
    user.start_loop()
    user.account.launch()
    client("ec2").terminate_instances(InstanceIds=[first])
    with pytest.raises(BadInput, match="has 1 instance and no head"):
        user.up()
    user.down()
    assert user.up() != first and len(ec2.alive()) == 1


def test_a_second_machine_leaves_the_key_pair_of_a_running_cluster_alone(user, aws, monkeypatch, tmp_path):
    user.up()
    first = json.loads(user.sent("order.json"))["public_key"]
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "second"))
    user.up()
    assert aws.changes.count("ec2:ImportKeyPair") == 1 and json.loads(user.sent("order.json"))["public_key"] != first


def test_the_head_gets_the_config_without_what_holds_only_here(user, tmp_path):
    (tmp_path / "prices.csv").write_text("type,price\nm5.xlarge,0.5\n")
    (tmp_path / "requirements.txt").write_text("distributed==2026.11.1\n")
    keys = {"price_file": str(tmp_path / "prices.csv"), "packages": str(tmp_path / "requirements.txt")}
    user.up(engine="dask", head=None, files={"/data": str(tmp_path / "prices.csv")}, **keys)
    sent = yaml.safe_load(user.sent("config/cluster.yaml"))
    assert (sent["files"], sent["packages"]) == ({"/data": "/data"}, ["distributed==2026.11.1"])
    assert user.sent("config/" + sent["price_file"].rpartition("/")[2]) == (tmp_path / "prices.csv").read_bytes()
    wanted = json.loads(json.loads(user.sent("order.json"))["software"])["requirements"]
    assert wanted == ["dask[distributed]>=2024.8", "distributed==2026.11.1"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"available_instance_types": {"p3dn.24xlarge": {"price": 31}}}, "driver"),
        ({"head": {"price": 1, "node_config": {"ImageId": "ami-00000000"}}}, "head.node_config.ImageId: ami"),
        ({"provider": {"key_name": "absent"}}, "has no key pair absent"),
        ({"max_workers": None}, "so that the bill has a limit"),
        ({"files": {"/data": "/no/such/folder"}}, "does not exist"),
        ({"provider": {"ssh_private_key": "/no/such/key"}}, "ssh_private_key: there is no file"),
    ],
)
def test_what_is_sure_to_fail_is_refused_before_anything_is_made(user, aws, keys, message):
    with pytest.raises(BadInput, match=message):
        user.up(**keys)
    assert aws.changes == []


def test_a_head_that_stops_or_stays_silent_is_reported(user, aws, ec2):
    with pytest.raises(AutoscalerError, match="has not answered in 10m; it needs a route to S3"):
        user.account.sleep = lambda seconds: setattr(ec2.clock, "time", ec2.clock.time + 100 * seconds)
        user.up(waits=True)
    (rollout := user.rollout()).carry_out(mock.Mock())
    client("ec2").stop_instances(InstanceIds=[ec2.alive()[0].id])
    with pytest.raises(AutoscalerError, match=r"the head i-\w+ is stopped"):
        rollout.wait(mock.Mock(), user.account.folder)


def test_down_waits_for_a_head_that_is_not_listed_yet(user, ec2):
    ec2.listing_lag = 20
    user.up()
    user.down()
    assert ec2.alive() == []


def test_down_ends_the_head_before_the_workers_and_removes_the_secrets(user, aws, ec2):
    head_id = user.up()
    user.start_loop({"TOKEN": "secret"})
    (worker,) = user.account.launch(join_script="true")
    assert ("parameter", "/autoscaler/demo/secrets") in aws.state()
    user.down()
    assert [each["InstanceIds"] for each in ec2.sent("TerminateInstances")] == [[head_id], [worker]]
    assert "secrets" not in repr({key: value for key, value in aws.state().items() if key[0] != "role"})


def test_down_fails_if_the_head_cannot_be_ended_and_still_ends_the_workers(user, ec2):
    head_id = user.up()
    user.start_loop()
    user.account.launch()
    ec2.refuse("TerminateInstances", "OperationNotPermitted")
    with pytest.raises(
        AutoscalerError, match=r"the head is still running, and may launch more nodes: .*OperationNotPermitted"
    ):
        user.down()
    assert [each.id for each in ec2.alive()] == [head_id]


class TestALoopByHand:
    def test_workers_get_rays_group_and_a_role_with_which_to_read_the_token(self, user, aws, ec2):
        rays = client("ec2").create_security_group(GroupName="ray-autoscaler-demo", Description="Ray's")["GroupId"]
        user.start_loop({"RAY_AUTH_TOKEN": "secret"})
        user.account.launch(join_script="true")
        (request,) = ec2.sent("RunInstances")
        assert rays in request["SecurityGroupIds"] and request["IamInstanceProfile"] == {"Name": NAMES.node}
        with aws.iam.acting_as(NAMES.node):
            aws.api.call("ssm", "GetParameter", {"Name": "/autoscaler/demo/secrets"})

    def test_without_the_right_to_make_one_it_is_refused_before_anything_is_bought(self, user, aws):
        aws.iam.operator = aws.operator = RELEASED_POLICY(ACCOUNT, CLUSTER, "nodes", "queue")
        with pytest.raises(AutoscalerError, match=r"(?s)need a role in order to read the engine's.*administrator"):
            user.start_loop({"RAY_AUTH_TOKEN": "secret"})

    @pytest.mark.parametrize("secrets", [{}, {"TOKEN": "secret"}])
    def test_nothing_is_made_for_nodes_that_may_work_as_they_are(self, user, aws, secrets):
        user.start_loop(secrets, setup_commands=["cp /etc/keys ~/.aws/credentials"])
        assert aws.changes == []

    def test_a_role_of_the_users_own_reads_the_secrets_from_the_bucket(self, user, aws, tmp_path):
        aws.iam.operator = aws.operator = without(policy("operator", scope_of(CLUSTER)), "nothing:Else")
        aws.iam.operator["Statement"].append({"Effect": "Allow", "Action": "iam:*", "Resource": "*"})
        (tmp_path / "code.py").write_text("")
        files, provider = {"~/code.py": str(tmp_path / "code.py")}, {"instance_profile": aws.profile("theirs")}
        user.start_loop({"TOKEN": "secret"}, provider=provider, files=files)
        user.account.launch(join_script="true")
        assert Counter(kind for kind, _ in aws.state())["role"] == 1
        with aws.iam.acting_as("theirs"):
            at = {"Bucket": NAMES.bucket, "Key": "autoscaler/demo/secrets"}
            assert aws.api.call("s3", "GetObject", at)["Body"].read() == b"export TOKEN=secret"
            with pytest.raises(AwsError, match="AccessDenied"):
                aws.api.call("ssm", "GetParameter", {"Name": "/autoscaler/demo/secrets"})
