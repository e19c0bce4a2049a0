"""Nodes as Grid Engine jobs."""

import contextlib
import math
import os
import pwd
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import Annotated, Literal
from xml.etree import ElementTree

from autoscaler.config.cluster import Config
from autoscaler.config.fields import Name, read_by
from autoscaler.control.ports.provider import Phase, Provider, ProviderContext, Resolved
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import AutoscalerError, BadInput, shown
from autoscaler.model.labels import parse_labels
from autoscaler.model.values import parse_name
from autoscaler.providers.batch.commands import Failed, flag_lines, one_line
from autoscaler.providers.batch.provider import BatchProvider, Job
from autoscaler.providers.batch.sge_site import ASK_AGAIN_AFTER, Site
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

_TIME_LIMITS = ("h_rt", "s_rt")
_MOST_EXPLAINED = 50
_FREE_SHARE = 0.9  # of an empty host's memory
_GPU_COUNT = re.compile(r"(?i)(n|num_)?gpus?(_card)?")
_NO_DIRECTIVES = ("-C", "")  # a line of a setup command that starts with #$ is none
_STATES = {"d": "being deleted", "E": "in an error state", "h": "on hold", "q": "queued"}
_STATES |= dict.fromkeys("sST", "suspended")


def _parse_requests(written: object) -> tuple[str, ...]:
    if isinstance(written, Mapping):
        written = [f"{name}={value}" for name, value in parse_labels(written).items()]
    entries = map(parse_name, written if isinstance(written, list | tuple) else [written])
    requests = tuple(part.strip() for entry in entries for part in entry.removeprefix("-l ").split(","))
    for request in requests:
        if not re.fullmatch(r"\w[^\s=]*(=\S+)?", request):
            raise BadInput(f"expected requests such as gpu=1,h_vmem=4G, got {shown(request)}")
    return requests


class Spec(JobSpec):
    ALIASES = {**JobSpec.ALIASES, "pe": "parallel_environment", "resources": "resource_spec", "h_rt": "walltime"}
    RESERVED = r"-(N|t|b|sync|verify|clear|help)"

    parallel_environment: Name | None = None
    """The parallel environment that gives several slots on one host, often `smp`. Without it a job has one slot,
    whatever its `cores`.
    """
    memory_resource: Name = "mem_free"
    """The name of the site's resource for memory, often `h_vmem`."""
    memory_per: Literal["slot", "job"] | None = None
    """Whether the site counts a memory request for each slot or for the whole job. Default: as `qconf -sc` defines the
    resource.
    """
    resource_spec: Annotated[tuple[str, ...], read_by(_parse_requests, str | list[str] | dict[str, str | float])] = ()
    """Requests for `qsub -l`, such as `gpu=1,h_vmem=4G`. A request for memory or `h_rt` here replaces the automatic
    one.
    """

    @property
    def requests(self) -> dict[str, str]:
        """What the user has asked for in their own words, by resource."""
        words = (*self.resource_spec, *(part for value in self.values("-l") for part in value.split(",")))
        return {name: value for name, _, value in (word.partition("=") for word in words)}

    @property
    def automatic_memory(self) -> int:
        pattern = rf"\w*(mem|rss)\w*|[mv]f|virtual_free|{re.escape(self.memory_resource)}"
        return 0 if any(re.fullmatch(pattern, name) for name in self.requests) else self.memory or 0


class Settings(Spec, ProviderSettings):
    """Nodes are Grid Engine jobs. The keys from `queue` on describe a job: here they apply to every type, and in a
    type's `node_config` to that type alone.
    """

    def compute_hosts(self) -> Sequence[str]:
        """Their names, by which a scheduler that is started here chooses its interface."""
        return self.run("qconf", "-sel").split()


def check(config: Config) -> Config:
    return check_types(config, Spec, _doubts)


def _doubts(kind: InstanceType, spec: Spec) -> Iterator[str]:
    environment, slots = _slots(spec)
    if (spec.cores or 0) > 1 and not environment:
        yield f"has {spec.cores} CPUs, and its jobs get one slot; name a parallel_environment in its node_config"
    cpus = slots if environment else None
    yield from size_doubts(kind, cpus, spec.automatic_memory, f"slots of {shown(environment)}")
    # Sites name the resource as they like, and may count it by the slot, or give GPUs to a queue of their own.
    counts = [int(value) for name, value in spec.requests.items() if _GPU_COUNT.fullmatch(name) and value.isdecimal()]
    is_named = re.search(r"(?i)gpu|cuda", " ".join([*spec.requests, spec.queue or "", *spec.flags]))
    asked = counts[-1] if counts and slots == 1 else None if is_named else 0
    yield from gpu_doubts(
        kind, asked, "the site's request for them in its node_config, such as `resource_spec: gpu={}`"
    )


def create(settings: Settings, context: ProviderContext) -> Provider:
    return SgeProvider(settings, context)


class SgeProvider(BatchProvider[Spec]):
    NAME, PROGRAMS, JOB_ID_VARIABLE = "sge", ("qsub", "qstat", "qdel"), "JOB_ID"
    LOG_FLAGS = "-[oe]"

    def __init__(self, settings: Settings, context: ProviderContext) -> None:
        self._user = pwd.getpwuid(os.getuid()).pw_name
        self._site = Site(settings.run, context.clock)
        self._per_slot: dict[str, bool] = {}  # by resource, so that `prepare` has nothing to ask
        self._most_free: dict[str, float] = {}  # likewise: what the largest host can be expected to have free, in bytes
        self._verdicts: dict[tuple[str, ...], tuple[str, float]] = {}  # by flags: why they fit no queue, and when asked
        super().__init__(Spec, settings, settings, context)

    def resolve(self, config: Config) -> Resolved:
        resolved = super().resolve(config)
        warnings = [
            config.document.located(text, ("available_instance_types", kind.name))
            for kind in config.types
            for text in self._read_site(self._spec(kind))
        ]
        return replace(resolved, warnings=tuple(warnings))

    def _read_site(self, spec: Spec) -> Iterator[str]:
        """Learns what a job of several slots depends on, and yields what is wrong with that."""
        environment, slots = _slots(spec)
        if slots == 1:
            return
        rule = self._site.allocation_rule(environment)
        if rule in ("$fill_up", "$round_robin") or (rule.isdigit() and int(rule) < slots):
            yield (
                f"the parallel environment {environment} spreads a job over hosts (allocation_rule {rule}), "
                "and a node runs on one; name one that has $pe_slots"
            )
        if spec.automatic_memory and not spec.memory_per:
            if resource := self._site.resources().get(spec.memory_resource):
                self._per_slot[spec.memory_resource] = resource.is_per_slot
                if resource.name == "mem_free" and resource.consumable == "NO":
                    yield from self._read_hosts(spec)
            else:
                yield (
                    f"`qconf -sc` does not define {spec.memory_resource}, so it is requested for each slot; "
                    "set memory_per to slot or job, or memory_resource to the site's name"
                )

    def _read_hosts(self, spec: Spec) -> Iterator[str]:
        """A type may declare a whole host's memory, which is never all free."""
        most = self._most_free[spec.memory_resource] = self._site.largest_memory() * _FREE_SHARE or math.inf
        if spec.automatic_memory > most:
            yield f"has more memory than any host has free, so its jobs ask for {most / 2**30:.1f}GiB; declare that"

    def _memory_request(self, spec: Spec, slots: int) -> str:
        name, memory = spec.memory_resource, float(spec.automatic_memory)
        if spec.memory_per == "slot" if spec.memory_per else self._per_slot.get(name, True):
            memory /= slots
        elif not spec.memory_per:
            memory = min(memory, self._most_free.get(name, math.inf))
        return f"{name}={math.ceil(memory / 2**20)}M"

    def _arguments(self, spec: Spec) -> Sequence[str]:
        arguments = ["-S", "/bin/bash", *_NO_DIRECTIVES, "-r", "n"]
        environment, slots = _slots(spec)
        requests = [*spec.resource_spec]
        if spec.walltime and "h_rt" not in spec.requests:
            requests.append(f"h_rt={clock_time(spec.walltime)}")
        if spec.automatic_memory:
            requests.append(self._memory_request(spec, slots))
        options = {"-q": spec.queue, "-P": spec.account, "-l": ",".join(requests)}
        if not spec.flag(self.LOG_FLAGS):
            options |= {"-o": str(self._log("$JOB_ID")), "-j": "y"}
        arguments += [word for flag, value in options.items() if value for word in (flag, value)]
        if environment and not spec.flag("-pe"):
            arguments += ["-pe", *_environment(spec)]
        return [*arguments, *([] if spec.flag("-c?wd") else ["-cwd"]), *spec.flags]

    def _submit(self, arguments: Sequence[str], tags: Tags, script: str) -> str:
        return self._run("qsub", "-terse", "-N", str(tags), *arguments, stdin=script)

    def _directives(self, arguments: Sequence[str]) -> Sequence[str]:
        return [f"#$ {line}" for line in flag_lines(arguments) if [line] != flag_lines(_NO_DIRECTIVES)]

    def _try_out(self, spec: Spec) -> None:
        # Verification pictures an empty cluster, in which a load value such as mem_free does not exist.
        is_load_value = spec.memory_resource in ("mem_free", "mf", "virtual_free", "vf")
        verifiable = spec.model_copy(update={"memory": 0}) if is_load_value else spec
        self._run("qsub", *self._arguments(verifiable), "-w", "v", stdin="true\n")

    def _query(self) -> Sequence[Job]:
        # The states are named, as a user's .sge_qstat may ask for fewer.
        listing = self._xml("job_info", "-r", "-s", "prs", "-u", self._user)
        tagged = ((entry, Tags.read(entry.findtext("JB_name", ""))) for entry in listing.iter("job_list"))
        return [
            self._job(entry, tags)
            for entry, tags in tagged
            if tags and entry.findtext("JB_owner") == self._user and tags.cluster == self._context.cluster_name
        ]

    def _job(self, entry: ElementTree.Element, tags: Tags) -> Job:
        state, started_at = entry.findtext("state", ""), _time(entry.findtext("JAT_start_time"))
        phases = {"d": Phase.ENDING, "E": Phase.BROKEN, "q": Phase.PENDING}
        phase = next((phase for letter, phase in phases.items() if letter in state), Phase.RUNNING)
        detail = next((f"{words} ({state})" for letter, words in _STATES.items() if letter in state), "")
        ends_at = None
        if phase is Phase.RUNNING and started_at:
            asked = (each.text or "" for each in entry.iter("hard_request") if each.get("name") in _TIME_LIMITS)
            # A queue ends its jobs at its own limit, whether or not they asked for one.
            limit = _shortest([*asked, *self._site.time_limits(entry.findtext("queue_name", ""))])
            ends_at = started_at + limit if limit < math.inf else None
        submitted_at = _time(entry.findtext("JB_submission_time"))
        return Job(entry.findtext("JB_job_number", ""), tags, phase, detail, submitted_at, started_at, ends_at)

    def _explained(self, jobs: Sequence[Job]) -> Sequence[Job]:
        stuck = [job.number for phase in (Phase.BROKEN, Phase.PENDING) for job in jobs if job.phase is phase]
        reasons: Mapping[str, list[str]] = {}
        if stuck:
            with contextlib.suppress(AutoscalerError):  # it fails if they have all gone meanwhile
                reasons = _reasons(self._xml("detailed_job_info", "-j", ",".join(stuck[:_MOST_EXPLAINED])))
        return [self._with_reason(job, one_line(reasons.get(job.number, ()))) for job in jobs]

    def _with_reason(self, job: Job, reason: str) -> Job:
        if job.phase not in (Phase.BROKEN, Phase.PENDING):
            return job
        kind, spec = self._types.get(job.tags.type_name, (None, None))
        now = self._context.clock.now()
        # Grid Engine has to be asked for this, which is not worth it for a job that starts soon.
        is_late = kind and job.phase is Phase.PENDING and now - (job.submitted_at or now) > kind.join_timeout / 2
        refusal = self._why_no_queue_fits(spec) if is_late and spec else ""
        detail = ": ".join(filter(None, (job.detail, refusal or reason)))
        return replace(job, detail=detail, cannot_start=bool(refusal), has_failed="open output file" in reason)

    def _why_no_queue_fits(self, spec: Spec) -> str:
        """Nothing, unless that is certain. Any request may be for a load value, and so fail on an empty cluster."""
        defined = self._site.resources() if spec.requests else {}
        if not spec.requests.keys() <= defined.keys():
            return ""
        kept = tuple(
            f"{name}={value}" if value else name
            for name, value in spec.requests.items()
            if name in _TIME_LIMITS or defined[name].requestable == "FORCED"
        )
        flags = tuple(word for before, word in pairwise(("", *spec.flags)) if "-l" not in (before, word))
        arguments = (*self._arguments(spec.model_copy(update={"memory": 0, "resource_spec": kept, "flags": flags})),)
        now = self._context.clock.now()
        verdict, asked_at = self._verdicts.get(arguments, ("", -math.inf))
        if now > asked_at + ASK_AGAIN_AFTER:
            verdict = ""
            try:
                self._run("qsub", *arguments, "-w", "v", stdin="true\n")
            except AutoscalerError as error:
                said = " ".join(error.lines) if isinstance(error, Failed) else ""
                # A queue with no slots has been closed for a while.
                if "no suitable queues" in said and not re.search(r"unknown resource|slots=0\.|forced", said):
                    verdict = str(error).partition("Unable to run job: ")[2] or str(error)
            self._verdicts[arguments] = verdict, now
        return verdict

    def _cancel(self, numbers: Sequence[str]) -> None:
        try:
            self._run("qdel", *numbers)
        except Failed as error:
            harmless = r"does not exist|has deleted|has registered|already in deletion|do not exist"
            if not error.lines or not all(re.search(harmless, line) for line in error.lines):
                raise

    def _xml(self, root: str, *arguments: str) -> ElementTree.Element:
        # Times come without a zone. Another job's name may hold characters that XML forbids.
        text = re.sub(r"[\x00-\x08\x0b-\x1f]", "", self._run("qstat", "-xml", *arguments, TZ="UTC"))
        with contextlib.suppress(ElementTree.ParseError):
            if (element := ElementTree.fromstring(text[max(0, text.find("<?xml")) :])).tag == root:
                return element
        raise AutoscalerError(f"qstat printed no list of jobs, but {shown(text)}")


def _environment(spec: Spec) -> list[str]:
    """What follows -pe: a name, and a number or range of slots. Nothing for a job that needs none."""
    if "-pe" in spec.flags:
        return [*spec.flags[spec.flags.index("-pe") + 1 :][:2]]
    words = (spec.parallel_environment or "").split()
    return [*words, str(spec.cores)] if len(words) == 1 and (spec.cores or 0) > 1 else words


def _slots(spec: Spec) -> tuple[str, int]:
    """The parallel environment, and the least slots that the job will have."""
    if len(words := _environment(spec)) < 2:
        return "", 1
    least = re.match(r"[0-9]{1,9}", words[1])
    return words[0], max(1, int(least[0])) if least else 1


def _time(text: str | None) -> float | None:
    try:
        return datetime.fromisoformat(text or "").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None


def _shortest(limits: Iterable[str]) -> float:
    seconds = [math.inf]
    for limit in limits:
        with contextlib.suppress(BadInput):  # INFINITY
            seconds.append(parse_walltime(":".join(part or "0" for part in limit.split(":"))))
    return min(seconds)


def _reasons(details: ElementTree.Element) -> dict[str, list[str]]:
    """By job: its own errors, or else the scheduler's remarks, which only a site with schedd_job_info keeps."""
    remarks: dict[str, list[str]] = {}
    for message in details.iterfind(".//MES_message/.."):
        for number in message.iter("ULNG_value"):
            remarks.setdefault(number.text or "", []).append(message.findtext("MES_message", ""))
    for job in details.iterfind("djob_info/*"):
        if errors := [each.text or "" for each in job.iter("QIM_message")]:
            remarks[job.findtext("JB_job_number", "")] = errors
    return remarks
