"""Estimates how many more threads a batch of tasks needs: Dask's `Adaptive` rule, careful with unknown durations."""

import math
from collections.abc import Sequence

from autoscaler.engines.dask.summary import Batch

FEW = 32  # so many tasks of unknown duration get a thread each; more are likelier to be short
PROBE = 4  # the threads that more than a few get, until some have run
_DASKS_GUESS = 0.5  # seconds for a task of unknown duration, by which `Adaptive` asks for jobs
_TELLING = 1.0  # a task that has run for fewer seconds may only be importing its modules


def threads_lacking(batches: Sequence[Batch], target_duration: float, threads_per_job: int = 0) -> int:
    """`threads_per_job` is given on a batch queue, where a probe would mean waiting in the queue twice."""
    waiting, running = sum(batch.waiting for batch in batches), sum(batch.running for batch in batches)
    if not waiting or not target_duration:
        return waiting
    unknown = [batch for batch in batches if batch.duration_s is None]
    wanted = sum(_worth(batch, target_duration) for batch in batches if batch.duration_s is not None)
    count = sum(batch.waiting + batch.running for batch in unknown)
    if count <= FEW:
        wanted += count
    else:
        # Beside the tasks that are known to last, or short ones would wait behind them unmeasured.
        lasting = sum(batch.long for batch in unknown if not batch.waiting)
        jobs = max(FEW, count * _DASKS_GUESS / target_duration)
        wanted += max(
            lasting + PROBE,
            min(count, jobs * threads_per_job),
            sum(_worth(batch, target_duration) for batch in unknown),
        )
    return max(0 if running else 1, min(waiting, math.ceil(wanted) - running))


def _worth(batch: Batch, target_duration: float) -> float:
    """A task that is under way is taken to be half done, as Dask takes it."""
    duration = max(batch.duration_s or 0.0, 2 * batch.elapsed_s if batch.elapsed_s >= _TELLING else 0.0)
    count = batch.waiting + batch.running - batch.long
    threads = count * min(1.0, duration / target_duration)
    if count > FEW and batch.seen_s is not None:
        # One slow start, multiplied by 10,000 tasks, would buy the whole fleet: a second of evidence buys one thread.
        threads = min(threads, max(PROBE, batch.seen_s))
    return batch.long + threads
