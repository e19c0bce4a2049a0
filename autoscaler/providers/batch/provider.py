"""The `Provider` interface, implemented with batch jobs. A subclass supplies one queue's commands."""

import contextlib
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
from abc import abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Generic

from autoscaler.client.discovery import make_private_folder
from autoscaler.config.cluster import Config
from autoscaler.control.ports.provider import (
    TRIAL_OWNER,
    Instance,
    Misconfigured,
    Order,
    Phase,
    Provider,
    ProviderContext,
    QuotaExceeded,
    Rejected,
    Resolved,
    TokenSpent,
)
from autoscaler.model.catalogue import InstanceType, Offering
from autoscaler.model.errors import AutoscalerError, describe_error
from autoscaler.providers.batch import commands
from autoscaler.providers.batch.polling import Poller
from autoscaler.providers.batch.spec import ProviderSettings, SpecT, spec_of
from autoscaler.providers.batch.tags import Tags, carried_name
from autoscaler.providers.node_logs import failure_in, prune_logs, read_log
from autoscaler.providers.node_script import node_script

_IDS_AT_ONCE = 500
_LEAST_MARGIN = 120.0
_OVER = (Phase.ENDING, Phase.ENDED)
_PAUSES_AT_CLOSE = (1, 2, 4, 8, 16, 14)  # by default Slurm gives a cancelled job 30 s to end
# After these the queue may have taken the job, and only its answer was lost.
_NO_VERDICT = re.compile(
    r"(?i)timed? ?out|commlib|socket|connect|unable to (contact|send)|failed receiving|zero bytes|transport endpoint"
    r"|communication|unexpected message|temporarily|try again|standby mode"
)
_OVER_QUOTA = re.compile(r"(?i)only \d+ jobs are allowed|MaxSubmit|SubmitJobs?Limit")
# A site's wrapper may drop --parsable or -terse, and add lines of its own.
_JOB_NUMBER = re.compile(r"(?m)^\s*(?:(?:Submitted batch job|Your job) ([0-9]+)\b.*|([0-9]+)(?:;\S+)?\s*)$")


@dataclass(frozen=True, slots=True)
class Job:
    number: str
    tags: Tags
    phase: Phase
    detail: str = ""
    submitted_at: float | None = None
    started_at: float | None = None
    ends_at: float | None = None
    reclaimed: bool = False
    cannot_start: bool = False  # it pends, and by the queue's own word would do so on an empty cluster too
    has_failed: bool = False  # as it started, or later


class BatchProvider(Provider, Generic[SpecT]):
    NAME: ClassVar[str]
    PROGRAMS: ClassVar[tuple[str, ...]]
    JOB_ID_VARIABLE: ClassVar[str]
    LOG_FLAGS: ClassVar[str]  # a pattern for the flags by which a user sends the log elsewhere

    has_queue = True

    def __init__(self, schema: type[SpecT], defaults: SpecT, settings: ProviderSettings, context: ProviderContext):
        path = settings.environment.get("PATH")
        if missing := [program for program in self.PROGRAMS if not shutil.which(program, path=path)]:
            raise AutoscalerError(f"the {self.NAME} provider needs {', '.join(missing)} on the PATH: use a submit host")
        self._schema, self._defaults, self._settings, self._context = schema, defaults, settings, context
        self._prefix, written = context.id_prefix or self.NAME, settings.job_folder
        folder = context.config.path(written) / context.cluster_name if written else context.state_dir / "jobs"
        self._folder = folder.absolute()
        self._types: dict[str, tuple[InstanceType, SpecT]] = {}  # by the name that jobs carry
        self._seen: dict[str, Job] = {}
        self._owners: set[str] | None = None  # in the last listing
        self._logless: set[str] = set()  # the waiting jobs whose logs did not exist at the last listing
        self._poller = Poller(lambda: self._explained(self._jobs()), _phases, settings.listing_interval, context.clock)
        self._looked_at, self._closed = context.clock.now(), False
        self.resolve(context.config)

    @abstractmethod
    def _arguments(self, spec: SpecT) -> Sequence[str]:
        """The flags that stand for a specification."""

    @abstractmethod
    def _submit(self, arguments: Sequence[str], tags: Tags, script: str) -> str:
        """The command's output."""

    @abstractmethod
    def _directives(self, arguments: Sequence[str]) -> Sequence[str]:
        """The flags as the lines that head a script."""

    @abstractmethod
    def _try_out(self, spec: SpecT) -> None:
        """Raises if the queue would refuse such a job."""

    @abstractmethod
    def _query(self) -> Sequence[Job]:
        """This user's jobs that carry tags."""

    @abstractmethod
    def _cancel(self, numbers: Sequence[str]) -> None: ...

    def _explained(self, jobs: Sequence[Job]) -> Sequence[Job]:
        """With what takes further commands to learn."""
        return jobs

    def resolve(self, config: Config) -> Resolved:
        known = {carried_name(kind.name): (kind, self._spec(kind)) for kind in config.types}
        self._types = self._types | known
        return Resolved(config.types)

    def diagnose(self, config: Config) -> Sequence[str]:
        problems = []
        for kind in config.types:
            try:
                self._try_out(self._spec(kind))
            except AutoscalerError as error:
                problems.append(f"{kind.name}: {error}")
        return problems

    def prepare(self, kind: InstanceType, offering: Offering, join_script: str) -> Mapping[str, Any]:
        python = self._settings.python or sys.executable
        lines = [
            "#!/bin/bash",
            "set -e",
            f'export AUTOSCALER_NODE_ID={shlex.quote(self._prefix)}"-${self.JOB_ID_VARIABLE}"',
            f"export AUTOSCALER_PYTHON={shlex.quote(python)}",
        ]
        if os.path.isabs(python):
            lines.append(f'export PATH={shlex.quote(os.path.dirname(python))}:"$PATH"')
        if search_path := os.environ.get("PYTHONPATH"):
            lines.append(f"export PYTHONPATH={shlex.quote(search_path)}")
        if self._context.secrets():
            # On a host that does not share the folder, the file may be anyone's. NFS may show ours as nobody's.
            secrets, complaint = shlex.quote(str(self._folder / "secrets")), shlex.quote(self._folder_advice())
            is_ours = f"[ -O {secrets} ] || stat -c %U {secrets} | grep -qxE 'root|(nfs)?nobody'"
            lines += [f"{is_ours} || {{ echo no secrets: {complaint} >&2; exit 1; }}", f". {secrets}"]
        lines.append(node_script(kind, join_script, owns_machine=False))
        return {"arguments": [*self._arguments(self._spec(kind))], "script": "\n".join(lines)}

    def job_script(self, kind: InstanceType, join_script: str) -> str:
        """What a job of this type runs, with its flags as directives. Submitted by hand, it is not the loop's node."""
        self._write_secrets()
        request = self.prepare(kind, kind.offerings[0], join_script)
        first, _, rest = request["script"].partition("\n")
        return "\n".join([first, *self._directives(request["arguments"]), "", rest])

    def launch(self, order: Order) -> Sequence[Instance]:
        listed = self._jobs()
        jobs = [job for job in listed if job.tags.token == order.token]
        self._poller.expect_change()
        # The last listing may be a minute old, and the loop has to know of a rival before it adds to the cluster.
        owners = {job.tags.owner for job in listed if job.phase is not Phase.ENDED} - {order.owner, TRIAL_OWNER}
        if not jobs and self._owners is not None and owners - self._owners:
            raise AutoscalerError("another loop has submitted jobs for this cluster since the last listing")
        if jobs and all(job.phase is Phase.ENDED for job in jobs):
            raise TokenSpent("its jobs have ended")
        if not jobs:
            self._write_secrets()
            try:
                while len(jobs) < order.count and not self._closed:
                    jobs.append(self._start(order, jobs))
            except Rejected:
                if not jobs:
                    raise
            finally:
                self._poller.expect_change()
        return [self._instance(job) for job in jobs]

    def _start(self, order: Order, earlier: Sequence[Job]) -> Job:
        cluster = self._context.cluster_name
        tags = Tags(carried_name(order.type_name), cluster, order.token, order.owner, order.fingerprint)
        try:
            output = self._submit(order.request["arguments"], tags, order.request["script"])
        except commands.Failed as error:
            said = " ".join(error.lines)
            if _OVER_QUOTA.search(said):
                raise QuotaExceeded(str(error)) from None
            raise (error if _NO_VERDICT.search(said) or not said else Misconfigured(str(error))) from None
        numbers = {in_sentence or alone for in_sentence, alone in _JOB_NUMBER.findall(output)}
        if len(numbers) != 1:
            numbers = {job.number for job in self._jobs() if job.tags == tags} - {job.number for job in earlier}
        if not numbers:
            raise AutoscalerError(f"{self.PROGRAMS[0]} named no job: {commands.one_line(output.splitlines())}")
        job = Job(min(numbers), tags, Phase.PENDING, submitted_at=self._context.clock.now())
        self._poller.expect_change()  # first, or an earlier listing would show that the job has left
        self._seen[job.number] = job
        return job

    def list(self) -> Sequence[Instance]:
        before = self._seen.copy()
        if self._has_news(before.values()):
            self._poller.expect_change()
        jobs = {job.number: job for job in self._poller.get()}
        self._seen.update(jobs)
        self._owners = {job.tags.owner for job in jobs.values()}
        # Grid Engine forgets a job as it ends. One more mention tells the user where its log is.
        for number in before.keys() - jobs.keys():
            self._seen.pop(number, None)
            jobs[number] = replace(before[number], phase=Phase.ENDED, detail="it has left the queue")
        instances = {number: self._instance(job) for number, job in jobs.items()}
        # Once, as a queue goes on listing ended jobs for minutes.
        for number, job in jobs.items():
            if job.phase in _OVER and not (number in before and before[number].phase in _OVER):
                instances[number] = replace(
                    instances[number], failure=failure_in(self.node_log(self._id(number)) or "")
                )
        return [*instances.values()]

    def _has_news(self, jobs: Collection[Job]) -> bool:
        """Without asking the queue: a job's log appears as it starts, and its wall time ends when the queue said."""
        waiting = {job.number for job in jobs if job.phase is Phase.PENDING}
        logless = {number for number in waiting if not os.path.exists(self._log(number))}
        has_started, self._logless = bool(self._logless & waiting - logless), logless
        last, self._looked_at = self._looked_at, self._context.clock.now()
        return has_started or any(job.ends_at and last < job.ends_at <= self._looked_at for job in jobs)

    def node_log(self, instance_id: str) -> str | None:
        return read_log(self._folder, instance_id)

    def remove_secrets(self) -> None:
        (self._folder / "secrets").unlink(missing_ok=True)

    def terminate(self, ids: Sequence[str]) -> None:
        if not ids:
            return
        # A queue reuses its numbers, and the user has other jobs: only one that carries our tags is cancelled.
        alive = {self._id(job.number): job.number for job in self._jobs() if job.phase is not Phase.ENDED}
        numbers, failures = [alive[each] for each in ids if each in alive], []
        for start in range(0, len(numbers), _IDS_AT_ONCE):
            try:
                self._cancel(numbers[start : start + _IDS_AT_ONCE])
            except AutoscalerError as error:
                failures.append(error)
        self._poller.expect_change()
        # Another provider's prefix may begin with this one's.
        logs = (log for log in self._folder.glob("*.log") if log.stem.rpartition("-")[0] == self._prefix)
        prune_logs(log for log in logs if log.stem not in alive)
        if failures:
            raise failures[0]

    def close(self) -> None:
        """Waits for cancelled jobs to leave, so that the queue is empty when the user looks after `down`."""
        self._closed = True
        jobs: Sequence[Job] = [*self._seen.values()]
        with contextlib.suppress(AutoscalerError):
            for pause in _PAUSES_AT_CLOSE:
                if not any(job.phase is Phase.ENDING for job in jobs):
                    return
                time.sleep(pause)
                jobs = self._jobs()

    def _run(self, *command: str, stdin: str = "", **variables: str) -> str:
        return self._settings.run(*command, stdin=stdin, **variables)

    def _spec(self, kind: InstanceType) -> SpecT:
        return spec_of(kind, self._schema, self._defaults)

    def _jobs(self) -> Sequence[Job]:
        return [job for job in self._query() if job.tags.cluster == self._context.cluster_name]

    def _id(self, number: str) -> str:
        return f"{self._prefix}-{number}"

    def _log(self, number: str) -> Path:
        return self._folder / f"{self._id(number)}.log"

    def _instance(self, job: Job) -> Instance:
        kind, spec = self._types.get(job.tags.type_name, (None, None))
        margin = spec.drain_before if spec else None
        return Instance(
            self._id(job.number),
            job.phase,
            job.tags.token,
            job.tags.owner,
            kind.name if kind else job.tags.type_name,
            job.tags.fingerprint,
            launched_at=job.submitted_at or job.started_at,
            leave_by=leave_by(job.started_at, job.ends_at, margin) if job.started_at and job.ends_at else None,
            ends_at=job.ends_at,
            queued=job.phase is Phase.PENDING and not job.cannot_start,
            reclaimed=job.reclaimed,
            detail=job.detail if spec and spec.flag(self.LOG_FLAGS) else self._with_log(job),
        )

    def _with_log(self, job: Job) -> str:
        log = self._log(job.number)
        if job.has_failed and not os.path.exists(log):
            return f"{job.detail}; it left no log: {self._folder_advice()}"
        return f"{job.detail}; see {log}" if job.phase in _OVER else job.detail

    def _folder_advice(self) -> str:
        return f"compute hosts must see {self._folder}; if they do not, set the provider's job_folder to a shared one"

    def _write_secrets(self) -> None:
        """A job's script and environment can be read through the queue's commands, so secrets go by a file."""
        text = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in self._context.secrets().items())
        try:
            make_private_folder(self._folder)
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=self._folder, delete=False) as draft:  # 0600
                draft.write(text)
            os.replace(draft.name, self._folder / "secrets")
        except OSError as error:
            raise Misconfigured(f"the job folder cannot be written: {describe_error(error)}", scope="all") from None


def _phases(jobs: Sequence[Job]) -> Hashable:
    return frozenset((job.number, job.phase) for job in jobs)


def leave_by(started_at: float, ends_at: float, drain_before: float | None) -> float:
    """A node always has some time to work in, or one job after another would be replaced as it starts."""
    walltime = ends_at - started_at
    if drain_before is None or drain_before >= walltime:
        return ends_at - max(walltime / 10, min(_LEAST_MARGIN, walltime / 3))
    return ends_at - drain_before
