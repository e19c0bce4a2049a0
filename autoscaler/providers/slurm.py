"""Nodes as Slurm jobs."""

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Annotated

from autoscaler.config.cluster import Config
from autoscaler.config.fields import Name, read_by
from autoscaler.control.ports.provider import Phase, Provider, ProviderContext
from autoscaler.model.amounts import GPU
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import AutoscalerError, shown
from autoscaler.providers.batch.provider import BatchProvider, Job
from autoscaler.providers.batch.spec import JobSpec, ProviderSettings, check_types, clock_time, parse_walltime
from autoscaler.providers.batch.tags import Tags

_COLUMNS = "%i|%T|%V|%S|%e|%r|%j"  # the reason and other jobs' names are free text, so they come last
_RECLAIMED = {"PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "TIMEOUT"}
_PHASES = {
    **dict.fromkeys(("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"), Phase.RUNNING),
    **dict.fromkeys(("SPECIAL_EXIT", "REQUEUE_HOLD", "RESV_DEL_HOLD"), Phase.BROKEN),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), Phase.ENDING),
    **dict.fromkeys(("COMPLETED", "CANCELLED", "FAILED", "DEADLINE", "OUT_OF_MEMORY", *_RECLAIMED), Phase.ENDED),
}


class Spec(JobSpec):
    RESERVED = r"-[JaMW].*|-Q|--(job-name|array|clusters?|wait|wrap|test-only|quiet)(=.*)?"

    walltime: Annotated[float, read_by(partial(parse_walltime, has_minutes_and_seconds=True), float | str)] | None = (
        None
    )
    """A duration, or a time in one of Slurm's forms. A bare number is seconds. Left out, the partition's own limit."""
    gres: Name | None = None
    """Generic resources, such as gpu:2."""
    qos: Name | None = None
    """The quality of service."""
    constraint: Name | None = None
    """Features that the machine must have."""


class Settings(Spec, ProviderSettings):
    """The keys of a job specification are defaults for every type."""


def check(config: Config) -> Config:
    return check_types(config, Spec, _doubt)


def _doubt(kind: InstanceType, spec: Spec) -> str | None:
    if GPU in kind.resources and not (spec.gres or spec.flag(r"-G.*|--(gres|gpus|tres|exclusive).*")):
        return "has GPU, and its jobs ask for none; add `gres: gpu:N` to its node_config"
    return None


def create(settings: Settings, context: ProviderContext) -> Provider:
    return SlurmProvider(Spec, settings, settings, context)


class SlurmProvider(BatchProvider[Spec]):
    NAME, PROGRAMS, JOB_ID_VARIABLE = "slurm", ("sbatch", "squeue", "scancel"), "SLURM_JOB_ID"

    def _arguments(self, spec: Spec) -> Sequence[str]:
        # Slurm refuses two ways of asking for memory together. Of other flags the last one counts.
        memory = None if spec.flag(r"--mem(-per-.pu)?(=.*)?") else spec.memory
        options = {
            "partition": spec.queue,
            "account": spec.account,
            "time": spec.walltime and clock_time(spec.walltime),
            "cpus-per-task": spec.cores,
            "mem": memory and f"{math.ceil(memory / 2**20)}M",
            "gres": spec.gres,
            "qos": spec.qos,
            "constraint": spec.constraint,
            "output": f"{str(self._folder).replace('%', '%%')}/{self._id('%j')}.log",
        }
        given = (f"--{name}={value}" for name, value in options.items() if value)
        # A job that was started again would be taken for the node that it had been.
        return ["--nodes=1", "--ntasks=1", "--no-requeue", *given, *spec.flags]

    def _submit(self, arguments: Sequence[str], tags: Tags, script: str) -> str:
        return self._run("sbatch", "--parsable", *arguments, f"--job-name={tags}", stdin=script)

    def _try_out(self, spec: Spec) -> None:
        self._run("sbatch", "--test-only", *self._arguments(spec), stdin="#!/bin/bash\ntrue\n")

    def _query(self) -> Sequence[Job]:
        filters = "--all", "--states=all", f"--user={os.getuid()}"
        lines = self._run("squeue", *filters, f"--format={_COLUMNS}", SLURM_TIME_FORMAT="%s").splitlines()
        # The heading tells an empty queue from a command that printed nothing.
        heading = next((index for index, line in enumerate(lines) if line.startswith("JOBID|")), None)
        if heading is None:
            raise AutoscalerError("squeue printed no table")
        return [job for line in lines[heading + 1 :] if (job := _job(line))]

    def _cancel(self, numbers: Sequence[str]) -> None:
        self._run("scancel", "--quiet", *numbers)


def _job(line: str) -> Job | None:
    columns, _, name = line.rpartition("|")
    if (tags := Tags.read(name.strip())) is None:
        return None
    try:
        number, state, submitted, started, ends, reason = columns.split("|", 5)
    except ValueError:
        raise AutoscalerError(f"squeue printed a line that cannot be read: {shown(line)}") from None
    phase = Phase.BROKEN if "requeued held" in reason.replace("_", " ") else _PHASES.get(state, Phase.PENDING)
    detail = "" if state == "RUNNING" else state.lower() + ("" if reason in ("", "None") else f": {reason}")
    # While a job pends, its start and end are forecasts.
    times = (submitted, started, ends) if phase is Phase.RUNNING else (submitted, "", "")
    submitted_at, started_at, ends_at = (float(time) if time.isdigit() else None for time in times)
    return Job(number, tags, phase, detail, submitted_at, started_at, ends_at, reclaimed=state in _RECLAIMED)
