"""From an empty account to a finished job and back, on nodes that boot."""

import json
import urllib.request

import pytest

from tests.support.aws_setup import Setup
from tests.support.walkthrough import Reader

pytestmark = [pytest.mark.engine, pytest.mark.timeout(900)]

LUIGI_TASK = """\
import luigi, shipped

class Write(luigi.Task):
    def output(self):
        return luigi.LocalTarget("done")

    def run(self):
        with self.output().open("w") as file:
            file.write(shipped.where()[0])
"""


def alive(cloud):
    return [each.id for each in cloud.ec2.alive()]


def check_head_and_two_workers(cloud, laptop):
    head, small, large = cloud.nodes
    assert [each.instance.instance_type for each in (small, large)] == ["m6i.large", "c6i.2xlarge"]

    status = laptop.status()
    assert ({node["id"] for node in status["nodes"]}, status["head"]["id"]) == ({small.id, large.id}, head.id)
    assert status["head"]["hourly_cost"] > 0 and status["problems"] == []
    assert "start the worker" in laptop.run("logs", large.id).stdout


def test_the_manuals_first_cluster_with_dask(cloud, iam, laptop):
    with Reader(laptop.project, laptop.patience, HOME=str(laptop.home)) as reader:
        for line, _ in reader.follow("start/aws.md"):
            if line.startswith("autoscaler exec"):
                check_head_and_two_workers(cloud, laptop)
    assert (len(cloud.nodes), alive(cloud), Setup().state()) == (3, [], {})


def test_init_up_exec_down_with_ray(cloud, iam, laptop):
    laptop.init("ray")
    laptop.up()
    assert len(cloud.nodes) == 1
    results = json.loads(laptop.exec("python", "train.py").stdout.splitlines()[-1])
    _, small, large = cloud.nodes
    assert results == [[small.id, "first"], [large.id, "first"]]
    check_head_and_two_workers(cloud, laptop)

    laptop.down("--all")
    assert (alive(cloud), Setup().state()) == ([], {})


def test_a_running_cluster_takes_edits_and_is_steered_from_the_laptop(cloud, iam, laptop):
    laptop.init("dask")
    assert "continues its set-up" in laptop.up("--no-wait").stdout
    again = laptop.up().stdout
    (head,) = cloud.nodes
    assert "create" not in again and "on the head: start the loop" in again

    laptop.run("request", "--cpus", 1, "--name", "mine", "--wait")
    _, worker = cloud.nodes
    assert "mine" in laptop.run("explain", worker.id).stdout
    with urllib.request.urlopen(laptop.run("dashboard").stdout.strip().partition("#")[0].partition("?")[0] + "healthz"):
        pass
    done = laptop.exec("cat; pwd; echo oops >&2; exit 7", input="typed\n", status=7)
    assert (done.stdout, done.stderr) == ("typed\n/home/ec2-user/app\n", "oops\n")
    assert laptop.exec("printf", "%s|", "a b", "$HOME", laptop.home / "app").stdout == "a b|$HOME|/home/ec2-user/app|"
    assert "/home/ec2-user/app" in laptop.run("attach", "cluster.yaml", input="pwd\n").stdout
    laptop.exec("echo result >output")
    laptop.exec("python", "-c", "import autoscaler; autoscaler.request_resources(num_cpus=1, name='mine')")

    laptop.ship("second")
    (laptop.project / "train.py").unlink()
    laptop.edit(max_workers=3)
    scheduler = head.run("pgrep -f dask_schedule[r]").stdout
    laptop.up()
    assert "second" in worker.read("/home/ec2-user/app/shipped.py")
    assert laptop.exec("ls").stdout.split() == ["cluster.yaml", "output", "shipped.py"]
    status = laptop.status()
    assert (status["max_workers"], [node["id"] for node in status["nodes"]]) == (3, [worker.id])
    assert (head.run("pgrep -f dask_schedule[r]").stdout, len(status["requests"])) == (scheduler, 1)

    laptop.edit(setup_commands=["echo only in the trial"])
    tried = laptop.run("trial", "cluster.yaml", "c6i.2xlarge").stdout
    assert "\nonly in the trial\n" in tried and f"c6i.2xlarge node {cloud.nodes[-1].id} joined after" in tried
    assert alive(cloud) == [head.id, worker.id] and laptop.status()["problems"] == []

    laptop.down()
    assert alive(cloud) == [] and ("bucket", "autoscaler-my-cluster-123456789012-us-east-1") in Setup().state()
    assert "===== loop =====" in laptop.run("logs", "head", "--config", "cluster.yaml").stdout
    assert "no autoscaler loop is running" in laptop.run("status", status=1).stderr


def test_luigi_runs_a_shipped_task_after_a_trial_with_a_head_of_its_own(cloud, iam, laptop):
    laptop.init("luigi")
    laptop.edit(engine={"type": "luigi", "module": "tasks"})
    (laptop.project / "tasks.py").write_text(LUIGI_TASK)
    assert " joined after " in laptop.run("trial", "cluster.yaml").stdout
    assert (len(cloud.nodes), alive(cloud)) == (2, [])
    laptop.up()
    laptop.exec("autoscaler", "luigi-submit", "--module", "tasks", "Write")
    cloud.wait_for(lambda: len(cloud.nodes) == 4)
    worker = cloud.nodes[-1]
    cloud.wait_for(lambda: worker.id in worker.run("cat ~ec2-user/app/done", check=False).stdout, 200)
    laptop.down("--all")
    assert (alive(cloud), Setup().state()) == ([], {})
