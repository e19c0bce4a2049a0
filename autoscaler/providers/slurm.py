"""Nodes as Slurm jobs."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Annotated

from autoscaler.config.cluster import Config
from autoscaler.config.fields import Name, read_by
from autoscaler.control.ports.provider import Phase, Provider, ProviderContext
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import AutoscalerError, shown
from autoscaler.model.values import format_duration
from autoscaler.providers.batch import commands
from autoscaler.providers.batch.provider import BatchProvider, Job
from autoscaler.providers.batch.spec import (
    JobSpec,
    ProviderSettings,
    check_types,
    clock_time,
    gpu_doubts,
    parse_walltime,
    size_doubts,
)
from autoscaler.providers.batch.tags import Tags

_COLUMNS = "%i|%T|%V|%S|%e|%r|%j"  # the reason and other jobs' names are free text, so they come last
_RECLAIMED = {"PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "TIMEOUT"}
_PHASES = {
    **dict.fromkeys(("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"), Phase.RUNNING),
    **dict.fromkeys(("SPECIAL_EXIT", "REQUEUE_HOLD", "RESV_DEL_HOLD"), Phase.BROKEN),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), Phase.ENDING),
    **dict.fromkeys(("COMPLETED", "CANCELLED", "FAILED", "DEADLINE", "OUT_OF_MEMORY", *_RECLAIMED), Phase.ENDED),
}
_REVOKED = "REVOKED"  # in a federation, the copy of a job that another cluster has started
_NO_NUMBER = 2**32 - 2  # what squeue puts in place of the number of a copy that it would hide
_BELIEVED = (Phase.ENDED, Phase.PENDING, Phase.BROKEN, Phase.ENDING, Phase.RUNNING)  # of a job's copies, the last
# Why a job pends that no other job's end would let start. Limits on a user or a group are not among them.
_CANNOT_START = re.compile(
    r"Partition(TimeLimit|Config)|BadConstraints|DependencyNeverSatisfied|Invalid(Account|QOS)|MaxMemPerLimit"
    r"|(Account|QOS)NotAllowed|.*not permitted to use this partition.*|QOSMin\w+|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?"
)
_GPUS = re.compile(r"(?:gres[:/])?gpu(?::[^:=]*[^:=0-9][^:=]*)?(?:[:=]([0-9]{1,6}))?")


class Spec(JobSpec):
    RESERVED = r"-[JaMW].*|-Q|--(job-name|array|clusters?|wait|wrap|test-only|quiet)(=.*)?"

    walltime: Annotated[float, read_by(partial(parse_walltime, has_minutes_and_seconds=True), float | str)] | None = (
        None
    )
    """A job's time limit: a duration, `MM:SS`, `HH:MM:SS` or `DAYS-HH:MM:SS`. A bare number is seconds, with a warning,
    as `sbatch` would read minutes. Default: the partition's own limit.
    """
    gres: Name | None = None
    """Generic resources, such as `gpu:2`. A type's `GPU` is not asked of Slurm without it, as sites differ in how."""
    qos: Name | None = None
    """The quality of service, for `sbatch --qos`."""
    constraint: Name | None = None
    """Features that the machine must have, for `sbatch --constraint`."""

    @property
    def tasks(self) -> int:
        return _number(self, "-n", "--ntasks") or 1

    @property
    def gpus(self) -> int | None:
        """None where only the job's host can tell."""
        for_each_task = _number(self, "--gpus-per-task") or 0
        if count := _number(self, "-G", "--gpus", "--gpus-per-node") or self.tasks * for_each_task:
            return count
        gres = [self.gres or "", *self.values("--gres")][-1]
        if counts := [int(found[1] or 1) for each in gres.split(",") if (found := _GPUS.fullmatch(each.strip()))]:
            return sum(counts)
        return None if self.flag(r"--(exclusive|gpus-per-socket.*|tres-per.*)") or re.search("mps|shard", gres) else 0


class Settings(Spec, ProviderSettings):
    """Nodes are Slurm jobs. The keys from `queue` on describe a job: here they apply to every type, and in a type's
    `node_config` to that type alone.
    """

    def compute_hosts(self) -> Sequence[str]:
        """Their addresses or names, by which a scheduler that is started here chooses its interface."""
        return self.run("sinfo", "--noheader", "--Node", "--format=%o").split()


def check(config: Config) -> Config:
    sections: dict[tuple[str, ...], object] = {("provider",): config.native.get("provider")}
    sections |= {("available_instance_types", kind.name, "node_config"): kind.node_config for kind in config.types}
    bare = (
        config.document.located(_bare_number(value), (*at, key))
        for at, section in sections.items()
        for key, value in (section.items() if isinstance(section, Mapping) else ())
        if Spec.ALIASES.get(key.replace("-", "_"), key) == "walltime" and re.fullmatch(r"[0-9.]+", str(value).strip())
    )
    return check_types(replace(config, warnings=(*config.warnings, *bare)), Spec, _doubts)


def _bare_number(written: object) -> str:
    """It stays seconds, as configs that mean seconds are in use."""
    number, seconds = str(written).strip(), parse_walltime(written)
    return (
        f"{number} is {format_duration(seconds)} here, where sbatch would read {format_duration(seconds * 60)}; "
        f"write {number}s or {number}m"
    )


def _doubts(kind: InstanceType, spec: Spec) -> Iterator[str]:
    if (hosts := _number(spec, "-N", "--nodes") or 1) > 1:
        yield f"asks for {hosts} hosts a job, and a node runs on one; leave out --nodes, and more jobs are submitted"
    tasks = spec.tasks
    each = _number(spec, "-c", "--cpus-per-task") or spec.cores
    cause = f"{tasks} tasks of {each or 1}, of which only the first runs" if tasks > 1 else "cores or --cpus-per-task"
    cpus = tasks * (each or 1) if each or tasks > 1 else None
    yield from size_doubts(kind, cpus, _memory(spec, cpus), cause)
    yield from gpu_doubts(kind, spec.gpus, "`gres: gpu:{}` in its node_config")


def _number(spec: Spec, *spellings: str) -> int | None:
    """Of the last such flag. Of a range the least, and of `a100:2` the count."""
    found = re.fullmatch(r"(?:.*:)?([0-9]{1,9})(?:-[0-9]+)?", ["", *spec.values(*spellings)][-1])
    return int(found[1]) if found else None


def _memory(spec: Spec, cpus: int | None) -> int | None:
    for flag, times in (("--mem", 1), ("--mem-per-cpu", cpus or 0), ("--mem-per-gpu", 0)):
        if values := spec.values(flag):
            return times * (slurm_bytes(values[-1]) or 0)
    return spec.memory


def slurm_bytes(written: str) -> int | None:
    """As sbatch reads a size: in powers of 1024, and megabytes with no unit."""
    found = re.fullmatch(r"([0-9]{1,12})(?:([KMGT])B?)?", written.strip().upper())
    return int(found[1]) << 10 * ("KMGT".index(found[2] or "M") + 1) if found else None


def create(settings: Settings, context: ProviderContext) -> Provider:
    return SlurmProvider(Spec, settings, settings, context)


class SlurmProvider(BatchProvider[Spec]):
    NAME, PROGRAMS, JOB_ID_VARIABLE = "slurm", ("sbatch", "squeue", "scancel"), "SLURM_JOB_ID"
    LOG_FLAGS = r"-o.*|--output(=.*)?"

    _cancelled: Set[str] = frozenset()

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

    def _directives(self, arguments: Sequence[str]) -> Sequence[str]:
        return [f"#SBATCH {line}" for line in commands.flag_lines(arguments)]

    def _try_out(self, spec: Spec) -> None:
        self._run("sbatch", "--test-only", *self._arguments(spec), stdin="#!/bin/bash\ntrue\n")

    def _query(self) -> Sequence[Job]:
        # In a federation, --sibling lists each cluster's copy of a job. With --federation a revoked one hides the rest.
        filters = "--all", "--sibling", "--states=all", f"--user={os.getuid()}"
        lines = self._run("squeue", *filters, f"--format={_COLUMNS}", SLURM_TIME_FORMAT="%s").splitlines()
        # The heading tells an empty queue from a command that printed nothing.
        heading = next((index for index, line in enumerate(lines) if line.startswith("JOBID|")), None)
        if heading is None:
            raise AutoscalerError("squeue printed no table")
        rows = [row for line in lines[heading + 1 :] if (row := _row(line))]
        jobs = {job.number: self._elsewhere(job) for state, job in rows if state == _REVOKED}
        copies = sorted((job for state, job in rows if state != _REVOKED), key=lambda job: _BELIEVED.index(job.phase))
        jobs |= {job.number: job for job in copies}
        return [jobs[number] for number in dict.fromkeys(job.number for _, job in rows)]

    def _elsewhere(self, job: Job) -> Job:
        """The cluster that has taken it does not list it: that one may be out of reach, or have forgotten its end."""
        last = self._seen.get(job.number, job)
        if job.number in self._cancelled or last.phase in (Phase.ENDING, Phase.ENDED):
            return replace(last, phase=Phase.ENDED)
        return replace(last, phase=Phase.RUNNING, detail="another cluster of the federation has started it")

    def _cancel(self, numbers: Sequence[str]) -> None:
        self._run("scancel", "--quiet", *numbers)
        self._cancelled = frozenset(numbers) | self._cancelled & self._seen.keys()


def _row(line: str) -> tuple[str, Job] | None:
    columns, _, name = line.rpartition("|")
    if (tags := Tags.read(name.strip())) is None or line.startswith(f"{_NO_NUMBER}|"):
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
    return state, Job(
        *(number, tags, phase, detail, submitted_at, started_at, ends_at),
        reclaimed=state in _RECLAIMED,
        cannot_start=bool(_CANNOT_START.fullmatch(reason)),
        has_failed=state == "FAILED",
    )
