"""Nodes as Grid Engine jobs."""

import contextlib
import math
import os
import pwd
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated
from xml.etree import ElementTree

from autoscaler.config.cluster import Config
from autoscaler.config.fields import Name, read_by
from autoscaler.control.ports.provider import Phase, Provider, ProviderContext
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import AutoscalerError, BadInput, shown
from autoscaler.model.labels import parse_labels
from autoscaler.model.values import parse_name
from autoscaler.providers.batch.commands import Failed, one_line
from autoscaler.providers.batch.provider import BatchProvider, Job
from autoscaler.providers.batch.spec import JobSpec, ProviderSettings, check_types, clock_time, parse_walltime
from autoscaler.providers.batch.tags import Tags

_TIME_LIMITS = ("h_rt", "s_rt")
_ASK_AGAIN_AFTER = 900.0  # for a queue's limits
_MOST_EXPLAINED = 50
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
    """The one that gives several slots on one host, often smp. Without it a job has one slot."""
    memory_resource: Name = "mem_free"
    """What the site calls memory, such as h_vmem. It is asked for by the slot."""
    resource_spec: Annotated[tuple[str, ...], read_by(_parse_requests, str | list[str] | dict[str, str | float])] = ()
    """Requests for `qsub -l`, such as gpu=1."""

    def requests(self, pattern: str) -> bool:
        """Whether the user has asked for such a resource in their own words."""
        return any(re.search(rf"(^|,){pattern}=", word) for word in (*self.resource_spec, *self.flags))


class Settings(Spec, ProviderSettings):
    """The keys of a job specification are defaults for every type."""


def check(config: Config) -> Config:
    return check_types(config, Spec, _doubt)


def _doubt(kind: InstanceType, spec: Spec) -> str | None:
    if (spec.cores or 0) > 1 and not (spec.parallel_environment or spec.flag("-pe")):
        return f"has {spec.cores} CPUs, and its jobs get one slot; name a parallel_environment in its node_config"
    return None


def create(settings: Settings, context: ProviderContext) -> Provider:
    return SgeProvider(settings, context)


class SgeProvider(BatchProvider[Spec]):
    NAME, PROGRAMS, JOB_ID_VARIABLE = "sge", ("qsub", "qstat", "qdel"), "JOB_ID"

    def __init__(self, settings: Settings, context: ProviderContext) -> None:
        super().__init__(Spec, settings, settings, context)
        self._user = pwd.getpwuid(os.getuid()).pw_name
        self._queue_limits: dict[str, tuple[float, float]] = {}  # with the time at which each was asked for

    def _arguments(self, spec: Spec) -> Sequence[str]:
        # "-C ''": a line of a setup command that starts with #$ is no directive.
        arguments = ["-S", "/bin/bash", "-C", "", "-r", "n"]
        environment, slots = _slots(spec)
        requests = [*spec.resource_spec]
        if spec.walltime and not spec.requests("h_rt"):
            requests.append(f"h_rt={clock_time(spec.walltime)}")
        if spec.memory and not spec.requests(rf"(\w*(mem|rss)\w*|vf|virtual_free|{re.escape(spec.memory_resource)})"):
            requests.append(f"{spec.memory_resource}={math.ceil(spec.memory / slots / 2**20)}M")
        options = {"-q": spec.queue, "-P": spec.account, "-l": ",".join(requests)}
        if not spec.flag("-[oej]"):
            options |= {"-o": str(self._log("$JOB_ID")), "-j": "y"}
        arguments += [word for flag, value in options.items() if value for word in (flag, value)]
        return [*arguments, *environment, *([] if spec.flag("-c?wd") else ["-cwd"]), *spec.flags]

    def _submit(self, arguments: Sequence[str], tags: Tags, script: str) -> str:
        return self._run("qsub", "-terse", "-N", str(tags), *arguments, stdin=script)

    def _try_out(self, spec: Spec) -> None:
        # Verification pictures an empty cluster, in which a load value such as mem_free does not exist.
        verifiable = spec.model_copy(update={"memory": 0}) if spec.memory_resource == "mem_free" else spec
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
            limit = min(_shortest(asked), self._limit_of(entry.findtext("queue_name", "")))
            ends_at = started_at + limit if limit < math.inf else None
        submitted_at = _time(entry.findtext("JB_submission_time"))
        return Job(entry.findtext("JB_job_number", ""), tags, phase, detail, submitted_at, started_at, ends_at)

    def _limit_of(self, queue: str) -> float:
        """A queue ends its jobs at its own limit, whether or not they asked for one."""
        now = self._context.clock.now()
        limit, asked_at = self._queue_limits.get(queue, (math.inf, -math.inf))
        if now > asked_at + _ASK_AGAIN_AFTER:
            with contextlib.suppress(AutoscalerError, OSError):  # some sites keep qconf from their users
                limit = _shortest(re.findall(r"(?m)^[hs]_rt\s+(\S+)", self._run("qconf", "-sq", queue)))
            self._queue_limits[queue] = limit, now
        return limit

    def _explained(self, jobs: Sequence[Job]) -> Sequence[Job]:
        stuck = [job.number for phase in (Phase.BROKEN, Phase.PENDING) for job in jobs if job.phase is phase]
        reasons: Mapping[str, list[str]] = {}
        if stuck:
            with contextlib.suppress(AutoscalerError):  # it fails if they have all gone meanwhile
                reasons = _reasons(self._xml("detailed_job_info", "-j", ",".join(stuck[:_MOST_EXPLAINED])))
        return [
            replace(job, detail=f"{job.detail}: {one_line(reasons[job.number])}")
            if job.number in stuck and reasons.get(job.number)
            else job
            for job in jobs
        ]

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


def _slots(spec: Spec) -> tuple[list[str], int]:
    """The flags for the parallel environment, and the slots that the job will have."""
    own = spec.flags[spec.flags.index("-pe") + 1 :][:2] if "-pe" in spec.flags else ()
    words = [*own] or (spec.parallel_environment or "").split()
    if len(words) == 1 and (spec.cores or 0) > 1:
        words.append(str(spec.cores))
    if len(words) < 2:
        return [], 1
    return [] if own else ["-pe", *words], max(1, int(words[1])) if words[1].isdigit() else 1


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
