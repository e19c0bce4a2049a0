"""The job specification: a type's node_config, over the defaults in the provider's section."""

import math
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import Field, model_validator

from autoscaler.config.cluster import Config
from autoscaler.config.fields import Count, Duration, Name, PositiveDuration, Section, read_by, validated
from autoscaler.model.amounts import CPU, GPU, MEMORY, UNIT, format_amount, parse_amount
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import format_duration, parse_positive_duration, plural
from autoscaler.providers.batch import commands

_CLOCK = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,7})(?::([0-9]{1,7}))?(?::([0-9]{1,7}))?")
_WORKER_OPTION = "is an option of the worker, and not of the job: see the engine's settings"
_BELONGS_ELSEWHERE = {
    **dict.fromkeys(("job_script_prologue", "env_extra"), "write these as the type's setup_commands"),
    "processes": "is a key of the type itself, beside its resources",
    **dict.fromkeys(("interface", "local_directory", "death_timeout"), _WORKER_OPTION),
    **dict.fromkeys(("worker_extra_args", "nanny", "protocol"), _WORKER_OPTION),
    **dict.fromkeys(("name", "job_name"), "cannot be set, as jobs are found again by their names"),
}


def parse_walltime(written: object, *, has_minutes_and_seconds: bool = False) -> float:
    """A duration, HH:MM:SS or DAYS-HH[:MM[:SS]]."""
    clock = _CLOCK.fullmatch(written.strip()) if isinstance(written, str) else None
    if clock is None or (clock.lastindex == 2 and not clock[1]):
        return parse_positive_duration(written)
    days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
    if not clock[1] and not clock[4]:
        if not has_minutes_and_seconds:
            raise BadInput(f"{shown(written)} may be hours or minutes; write HH:MM:SS, or a duration such as 90m")
        hours, minutes, seconds = 0, hours, minutes
    return parse_positive_duration(((days * 24 + hours) * 60 + minutes) * 60 + seconds)


def clock_time(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _parse_flags(written: object) -> tuple[str, ...]:
    words: list[str] = []
    for entry in written if isinstance(written, list | tuple) else [written]:
        if isinstance(entry, bool) or not isinstance(entry, str | int) or not str(entry).isprintable():
            raise BadInput(f"expected flags as on a command line, one line each, got {shown(entry)}")
        try:
            words += shlex.split(re.sub(r"^\s*#(?:SBATCH|\$)", "", str(entry)))
        except ValueError:
            raise BadInput(f"{shown(entry)} has a quote that is not closed") from None
    if words and not words[0].startswith("-"):
        raise BadInput(f"expected a flag, which starts with a dash, got {shown(words[0])}")
    return tuple(words)


def parse_memory(written: object) -> int:
    # To both queues 4G is 4GiB.
    text = f"{written.strip()}i" if isinstance(written, str) and re.search(r"[0-9]\s*[KMGT]\s*$", written) else written
    return 0 if str(text).lower() == "none" else parse_amount(MEMORY, text) // UNIT


class JobSpec(Section):
    ALIASES: ClassVar[Mapping[str, str]] = {
        "partition": "queue",
        "project": "account",
        **dict.fromkeys(("time", "wall_time"), "walltime"),
        **dict.fromkeys(("cpus", "job_cpu", "cpus_per_task", "slots"), "cores"),
        **dict.fromkeys(("mem", "job_mem"), "memory"),
        **dict.fromkeys(("job_extra_directives", "job_extra", "extra_flags", "extra"), "flags"),
    }
    RESERVED: ClassVar[str]  # a pattern for the flags that would make a job hard to find, or more than one node

    queue: Name | None = None
    """The queue or partition. Default: the site's choice."""
    account: Name | None = None
    """The account for `sbatch --account`, or the project for `qsub -P`."""
    walltime: Annotated[float, read_by(parse_walltime, float | str)] | None = None
    """A job's time limit: a duration, `HH:MM:SS` or `DAYS-HH:MM:SS`. A bare number is seconds. Default: the queue's own
    limit.
    """
    drain_before: PositiveDuration | None = None
    """How long before the end of its wall time a node stops taking work. Default: a tenth of the wall time, at least 2
    minutes and at most a third.
    """
    cores: Count | None = None
    """The cores that a job asks for. 0 leaves them out of the submission. Default: the type's `CPU`, rounded up."""
    memory: Annotated[int, read_by(parse_memory, int | str)] | None = None
    """The memory that a whole job asks for; `4G` is 4 GiB. 0 leaves it out of the submission. Default: the type's
    `memory`.
    """
    flags: Annotated[tuple[str, ...], read_by(_parse_flags, list[str] | str)] = ()
    """More flags for `qsub` or `sbatch`, split as a shell would and never expanded. Flags that name the job, make an
    array or wait are refused.
    """

    @model_validator(mode="before")
    @classmethod
    def _one_spelling(cls, written: object) -> object:
        if not isinstance(written, Mapping):
            return written
        spelled: dict[str, str] = {}
        for key in written:
            plain = str(key).replace("-", "_")
            if plain in _BELONGS_ELSEWHERE:
                raise BadInput(_BELONGS_ELSEWHERE[plain], key)
            name = cls.ALIASES.get(plain, plain if plain in cls.model_fields else key)
            if name in spelled:
                raise BadInput(f"means the same as {spelled[name]}; give one of the two", key)
            spelled[name] = key
        return {name: written[key] for name, key in spelled.items()}

    @model_validator(mode="after")
    def _no_reserved_flag(self) -> "JobSpec":
        if flag := self.flag(self.RESERVED):
            raise BadInput(f"{shown(flag)} cannot be used: each node must be one job that can be found again", "flags")
        return self

    def flag(self, pattern: str) -> str | None:
        return next((word for word in self.flags if re.fullmatch(pattern, word)), None)

    def values(self, *spellings: str) -> list[str]:
        """What follows each use of a flag, as in `-n 4`, `-n4` or `--ntasks=4`."""
        found = []
        for word, following in zip(self.flags, (*self.flags[1:], ""), strict=False):
            for flag in spellings:
                joined = f"{flag}=" if flag.startswith("--") else flag
                if word == flag or (word.startswith(joined) and (len(flag) == 2 or joined != flag)):
                    found.append(following if word == flag else word.removeprefix(joined))
        return found


class ProviderSettings(Section):
    job_folder: str | None = None
    """A folder for the jobs' logs and secrets, which the compute hosts must see. If you set it, each cluster gets a
    folder inside it. Default: `jobs` in the state folder.
    """
    python: str | None = None
    """The path of Python on the compute hosts. A set-up command can export `AUTOSCALER_PYTHON` instead. Default: the
    loop's own.
    """
    command_timeout: PositiveDuration = 60.0
    """How long one of the queue's commands, such as `qsub` or `squeue`, may take."""
    listing_interval: Duration = 60.0
    """The longest time between two listings of the queue, while none of the jobs changes."""
    environment: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Name] = {}
    """Environment variables for the queue's commands, which choose the site: `SLURM_CONF`, or `SGE_ROOT`, `SGE_CELL`
    and the ports.
    """

    def run(self, *command: str, stdin: str = "", **variables: str) -> str:
        return commands.run(command, self.command_timeout, stdin, self.environment | variables)


SpecT = TypeVar("SpecT", bound=JobSpec)


def spec_of(kind: InstanceType, schema: type[SpecT], defaults: SpecT) -> SpecT:
    at = ("available_instance_types", kind.name, "node_config")
    try:
        own = validated(schema, kind.node_config)
    except BadInput as error:
        raise BadInput(str(error), *at, *_as_written(error.at, kind.node_config, schema)) from None
    values: dict[str, Any] = {
        "cores": math.ceil(kind.resources.get(CPU, 0) / UNIT),
        "memory": kind.resources.get(MEMORY, 0) // UNIT,
    }
    for source in (defaults, own):
        for name in source.model_fields_set.intersection(schema.model_fields):
            value = getattr(source, name)
            values[name] = values.get(name, ()) + value if isinstance(value, tuple) else value
    spec = own.model_copy(update=values)
    if spec.walltime and spec.drain_before and spec.drain_before >= spec.walltime:
        message = f"drain_before must be shorter than the wall time of {format_duration(spec.walltime)}"
        raise BadInput(message, *at)
    return spec


def _as_written(at: tuple[str | int, ...], written: Mapping[str, Any], schema: type[JobSpec]) -> Iterable[str | int]:
    """An error names the key in the user's spelling, by which its line is found."""
    spelled = {schema.ALIASES.get(plain := key.replace("-", "_"), plain): key for key in written}
    return [name if name in written else spelled.get(str(name), name) for name in at[:1]]


def check_types(config: Config, schema: type[SpecT], doubts: Callable[[InstanceType, SpecT], Iterable[str]]) -> Config:
    """These are warnings, since such jobs do run, and their owner may have a reason."""
    assert config.provider is not None
    located = [
        config.document.located(text, ("available_instance_types", kind.name))
        for kind in config.types
        for text in doubts(kind, spec_of(kind, schema, config.provider.settings))
    ]
    return replace(config, warnings=(*config.warnings, *located))


def size_doubts(kind: InstanceType, cpus: int | None, memory: int | None, cause: str) -> Iterator[str]:
    """Where a job holds other amounts than its type declares. `cause` names what decides its CPUs."""
    declared = math.ceil(kind.resources.get(CPU, 0) / UNIT)
    if cpus and declared and cpus != declared:
        outcome = "the rest stay idle" if cpus > declared else "its tasks share too few CPUs"
        yield f"has {plural(declared, 'CPU')}, and its jobs hold {cpus} ({cause}), so {outcome}; make the two agree"
    if memory and memory * UNIT < kind.resources.get(MEMORY, 0):
        has, holds = (format_amount(MEMORY, amount) for amount in (kind.resources[MEMORY], memory * UNIT))
        yield f"has {has} of memory, and its jobs ask for {holds}, so the queue may kill them; make the two agree"


def gpu_doubts(kind: InstanceType, asked: int | None, remedy: str) -> Iterator[str]:
    """`asked` is None where the job's GPUs depend on its host. `remedy` has {} for their number."""
    declared = math.ceil(kind.resources.get(GPU, 0) / UNIT)
    if asked is None or asked == declared:
        return
    has = f"has {plural(declared, 'GPU') if declared else 'no GPU'}, and its jobs ask for {asked or 'none'}"
    if asked < declared:
        yield f"{has}; write {remedy.format(declared)}"
    else:
        yield f"{has}, which no task can then ask for; write `GPU: {asked}` in its resources"
