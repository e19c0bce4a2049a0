"""Converts dask-jobqueue's job directives to a type's `node_config`."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from autoscaler.cli.jobqueue.section import Section, lines, words
from autoscaler.config.fields import validated
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_count, parse_name
from autoscaler.providers import sge, slurm
from autoscaler.providers.batch.commands import flag_lines
from autoscaler.providers.batch.spec import JobSpec, clock_time, parse_walltime

# By our key, the start of its directive, in which job-directives-skip looks for its strings.
_DIRECTIVES = {
    "slurm": {
        "queue": "#SBATCH -p ",
        "account": "#SBATCH -A ",
        "walltime": "#SBATCH -t ",
        "cores": "#SBATCH --cpus-per-task=",
        "memory": "#SBATCH --mem=",
    },
    "sge": {"queue": "#$ -q ", "account": "#$ -P ", "resource_spec": "#$ -l ", "walltime": "#$ -l h_rt="},
}


def node_config(section: Section, provider: str, in_prologue: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """`in_prologue` are further directives, each with the key that it was in."""
    job, flags = _slurm_job(section) if provider == "slurm" else (_sge_job(section), [])
    job = {key: value for key, value in {"queue": section.take("queue", _name), **job}.items() if value is not None}
    _skip(section, _DIRECTIVES[provider], job)
    key = section.current("job-extra-directives", "job-extra")
    for source, line in (*((key, each) for each in section.take(key, lines) or ()), *in_prologue):
        flags += _flags(section, source, line, slurm.Spec if provider == "slurm" else sge.Spec)
    section.refuse("name", "a job's name holds its type and cluster, by which it is found again")
    return job | ({"flags": flags} if flags else {})


def _name(written: object) -> str:
    if isinstance(written, float):
        raise BadInput("reads as a number, which would change its spelling; put it in quotes")
    return parse_name(written)


def _slurm_job(section: Section) -> tuple[dict[str, Any], list[str]]:
    walltime, mebibytes = section.take("walltime", _slurm_time), section.take("job-mem", _slurm_mebibytes)
    job = {
        "account": section.take(section.current("account", "project"), _name),
        "walltime": walltime or None,
        "cores": section.take("job-cpu", parse_count) or None,
        "memory": None if not mebibytes else f"{mebibytes}MiB" if mebibytes % 1024 else f"{mebibytes // 1024}GiB",
    }
    # To sbatch, zero is all that there is.
    return job, ["--time=0"] * (walltime == "") + ["--mem=0"] * (mebibytes == 0)


def _slurm_time(written: object) -> str:
    """Empty for no limit."""
    text = str(written).strip()
    if re.fullmatch(r"(?i)unlimited|infinite|-1|[0:-]+", text):
        return ""
    return clock_time(parse_walltime(f"{text}m" if text.isdigit() else written, has_minutes_and_seconds=True))


def _slurm_mebibytes(written: object) -> int:
    if (size := slurm.slurm_bytes(re.sub(r"(?i)\s|i(?=b?$)", "", str(written)))) is None:
        raise BadInput(f"expected a size as sbatch takes it, such as 16G, got {shown(written)}")
    return math.ceil(size / 2**20)


def _sge_job(section: Section) -> dict[str, Any]:
    def requests(written: object) -> str:
        return ",".join(validated(sge.Spec, {"resource_spec": written}).resource_spec)

    return {
        "account": section.take("project", _name),
        "walltime": section.take("walltime", lambda written: clock_time(parse_walltime(written))),
        "resource_spec": section.take("resource-spec", requests),
        "memory": 0,  # dask-jobqueue asks Grid Engine only for what resource-spec says
    }


def _skip(section: Section, directives: dict[str, str], job: dict[str, Any]) -> None:
    key, written = section.current("job-directives-skip", "header-skip"), dict(job)
    for text in section.take(key, lines) or ():
        skipped = [name for name, start in directives.items() if text in f"{start}{written.get(name, '')}"]
        for name in skipped:
            job.pop(name, None)
            job |= {name: 0} if name in ("cores", "memory") else {}
        if not skipped:
            section.drop(key, f"only {', '.join(directives)} can be left out of a job", text)


def _flags(section: Section, key: str, line: str, schema: type[JobSpec]) -> list[str]:
    bare = re.sub(r"""^\s*#(?:SBATCH|\$)|\s#[^'"]*$""", "", line)
    kept = []
    for flag in flag_lines(section.checked(key, words, bare)):
        if re.fullmatch(schema.RESERVED, flag.split()[0]):
            section.drop(key, "each node must be one job that can be found again by its name", flag)
        else:
            section.checked(key, partial(validated, schema), {"flags": flag})
            kept.append(flag)
    return kept
