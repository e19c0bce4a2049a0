"""Dask on a real Slurm whose queue is full, and on nodes that boot behind moto."""

import pytest

from tests.support.boot.network import HOST
from tests.support.processes import running_loop
from tests.support.queues import output_of, private_queue, queued

pytestmark = [pytest.mark.engine, pytest.mark.timeout(900)]

WHERE = "__import__('os').environ['AUTOSCALER_NODE_ID']"


def test_work_bursts_to_the_cloud_and_comes_back_once_the_queue_has_room(cloud, iam, laptop):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 0, "host": HOST, "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with private_queue("slurm"), distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        colleague = output_of("sbatch", "--parsable", "--exclusive", "--output=/dev/null", "--wrap=sleep 900").strip()
        node = {"provider": "campus", "resources": {"CPU": 1}, "price": 0, "queue_timeout": 3, "idle_timeout": 2}
        config = {
            "cluster_name": "my-cluster",
            "max_workers": 3,
            "interval": 1,
            "idle_timeout": "1h",
            "providers": {"campus": {"type": "slurm"}, "cloud": {"type": "aws", "region": "us-east-1"}},
            "engine": {"type": "dask", "address": cluster.scheduler.address},
            "available_instance_types": {"node": node, "m5.large": {"provider": "cloud", "price": 0.1}},
        }
        with running_loop(laptop.project, config) as loop:
            assert client.submit(eval, WHERE).result(200) == cloud.nodes[0].id
            loop.wait_for(lambda: len(queued("slurm")) == 1)
            assert [(each["provider"], each["type"]) for each in loop.status()["nodes"]][-1] == ("cloud", "m5.large")
            assert "queued, and not needed" in loop.log()
            output_of("scancel", colleague)
            loop.wait_for(lambda: not any(each["unavailable"] for each in loop.call("GET", "/v1/types")))
            loop.call("PUT", "/v1/requests/r", {"shapes": [{"resources": {"CPU": 1}, "count": 3}]})
            loop.wait_for(lambda: sorted(loop.types("ready")) == ["m5.large", "node"])
            laptop.run("down", "config.yaml", "--yes", "--state-dir", "state")
        assert (cloud.ec2.alive(), queued("slurm"), len(cloud.nodes)) == ([], [], 1)
