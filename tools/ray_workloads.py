"""The programs that compare_ray.py runs: `python tools/ray_workloads.py FOLDER CASE...`, as a driver of the cluster.

Each wants at least the four CPUs that the cluster can have, and has one piece of work that outlasts the idle timeout
several times over. Every piece notes its start in FOLDER/runs, so work that was lost and done again shows there.
Several cases run at the same time.
"""

import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

FOLDER = Path(sys.argv[1])
STRAGGLE = float(os.environ.get("STRAGGLE", 20))


def work(name, is_slow=False):
    with (FOLDER / "runs").open("a") as runs:
        print(name, file=runs)
    time.sleep(STRAGGLE if is_slow else 0.5)


def objects():
    """Finished tasks leave only their results on the nodes, until a slow one ends and another type merges them."""

    @ray.remote
    def part(number):
        work(f"part-{number}", is_slow=number == 11)
        return bytes([number]) * 2**20

    @ray.remote(num_cpus=0, resources={"merger": 1})
    def merge(*parts):
        work("merge")
        return sum(each[0] for each in parts)

    assert ray.get(merge.remote(*[part.remote(number) for number in range(12)])) == 66


def nested():
    """Parents give up their CPUs while they wait, and own what their children return."""

    @ray.remote
    def child(name):
        work(f"child-{name}", is_slow=name == "0-0")
        return bytes(2**20)

    @ray.remote
    def parent(number):
        work(f"parent-{number}")
        return sum(map(len, ray.get([child.remote(f"{number}-{each}") for each in range(2)])))

    assert ray.get([parent.remote(number) for number in range(4)]) == [2**21] * 4


def actors():
    """Four fill the cluster and a fifth waits. In the end one that takes no CPU is alone on its node, and idle."""

    @ray.remote(max_restarts=-1, max_task_retries=-1)
    class Counter:
        def __init__(self, name):
            work(f"actor-{name}")
            self.count = 0

        def add(self):
            self.count += 1
            return self.count

    keeper = Counter.options(num_cpus=0, resources={"worker": 0.01}).remote("keeper")
    assert ray.get(keeper.add.remote()) == 1
    counters = [Counter.options(num_cpus=1).remote(number) for number in range(5)]
    calls = {counter.add.remote(): counter for counter in counters}
    done, (last,) = ray.wait(list(calls), num_returns=4)
    for call in done:
        assert ray.get(calls[call].add.remote()) == 2
        ray.kill(calls[call])
    assert ray.get(last) == 1
    ray.kill(calls[last])
    time.sleep(STRAGGLE)
    assert ray.get(keeper.add.remote()) == 2


def groups():
    """A placement group stands empty on both nodes, while a second waits for its room."""
    task = ray.remote(work)
    first = ray.util.placement_group([{"CPU": 2}] * 2, "STRICT_SPREAD")
    first.wait(600)
    second = ray.util.placement_group([{"CPU": 1}] * 2, "STRICT_PACK")
    time.sleep(STRAGGLE)
    for name, group in (("first", first), ("second", second)):
        inside = [task.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group, n)) for n in range(2)]
        ray.get([each.remote(f"{name}-{number}") for number, each in enumerate(inside)])
        ray.util.remove_placement_group(group)


def train(workers=4):
    """Four workers take six steps, with a checkpoint after each. One step of one worker is slow."""
    import ray.train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    def steps():
        rank, first = ray.train.get_context().get_world_rank(), 0
        if checkpoint := ray.train.get_checkpoint():
            first = int(Path(checkpoint.path, "step").read_text()) + 1
        for step in range(first, 6):
            if rank == 0:
                work(f"step-{step}", is_slow=step == 2)
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "step").write_text(str(step))
                ray.train.report({"step": step}, None if rank else ray.train.Checkpoint.from_directory(folder))

    run = ray.train.RunConfig(storage_path=str(FOLDER), failure_config=ray.train.FailureConfig(max_failures=-1))
    trainer = DataParallelTrainer(steps, scaling_config=ray.train.ScalingConfig(num_workers=workers), run_config=run)
    assert trainer.fit().metrics["step"] == 5


def elastic():
    """The same, with four to eight workers."""
    train((4, 8))


def serve():
    """Two bursts of requests ask for six replicas, from none. A slow request holds one while the rest are stopped."""
    from ray import serve

    scaling = {"min_replicas": 0, "max_replicas": 6, "target_ongoing_requests": 1, "upscale_delay_s": 0}
    scaling |= {"downscale_delay_s": 2, "look_back_period_s": 2, "metrics_interval_s": 0.5}

    @serve.deployment(autoscaling_config=scaling, max_ongoing_requests=1, graceful_shutdown_timeout_s=10 * STRAGGLE)
    def model(number):
        work(f"request-{number}", is_slow=number == 39)
        return number

    serve.start(proxy_location="Disabled")
    handle = serve.run(model.bind(), route_prefix=None)
    for burst in (range(40), range(40, 60)):
        assert [answer.result() for answer in [handle.remote(number) for number in burst]] == list(burst)
    serve.shutdown()


def data():
    """Twelve blocks go through tasks, a shuffle and a pool of actors. One block is slow."""
    import ray.data

    def load(batch):
        work(f"block-{batch['id'][0]}", is_slow=batch["id"][0] == 1100)
        return batch

    class Double:
        def __call__(self, batch):
            return {"id": batch["id"] * 2}

    rows = ray.data.range(1200, override_num_blocks=12).map_batches(load, batch_size=None).random_shuffle()
    rows = rows.map_batches(Double, batch_size=100, compute=ray.data.ActorPoolStrategy(min_size=1, max_size=2))
    assert sorted(row["id"] for row in rows.take_all()) == list(range(0, 2400, 2))


def come_and_go():
    """Has one more node bought, and again whenever it has gone."""
    visit = ray.remote(num_cpus=0, resources={"visitor": 1})(lambda: None)
    while True:
        ray.get(visit.remote())
        while "visitor" in ray.cluster_resources():
            time.sleep(0.5)


def main():
    ray.init(log_to_driver=False)
    threading.Thread(target=come_and_go, daemon=True).start()
    with ThreadPoolExecutor() as pool:
        others = [pool.submit(globals()[case]) for case in sys.argv[3:]]
        globals()[sys.argv[2]]()
        for each in others:
            each.result()
    (FOLDER / "finished").touch()


if __name__ == "__main__":
    main()
