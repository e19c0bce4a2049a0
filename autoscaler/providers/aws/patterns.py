"""Entries that stand for many types: a name with wildcards, bounds under `match`, or both."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from autoscaler.model.amounts import CPU, GPU, MEMORY, UNIT, canonical_name, parse_amount
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import BadInput, did_you_mean, shown
from autoscaler.providers.aws.hardware import Hardware, family, series
from autoscaler.providers.aws.node_config import is_pattern

_ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "arm64": "arm64", "aarch64": "arm64"}
_KEYS = (CPU, MEMORY, GPU, "architecture")
# Burstable types look cheap because their CPUs are rationed, and the others carry special chips.
_ONLY_BY_NAME = ("t", "f", "vt", "dl", "inf", "trn")
# Work that asks for a GPU means one that runs CUDA, and g4ad's is AMD's. The others' processors are too old.
_FAMILIES_ONLY_BY_NAME = ("g4ad", "a1", "c1", "m1", "m2")


@dataclass(frozen=True)
class Pattern:
    glob: str
    bounds: Mapping[str, tuple[float, float]]
    architectures: frozenset[str]

    def covers(self, hardware: Hardware, has_nodes: bool = False) -> bool:
        amounts = {CPU: hardware.cpus, MEMORY: hardware.memory, GPU: hardware.gpu_share}
        return (
            fnmatchcase(hardware.name, self.glob)
            and series(hardware.name) != "mac"  # sold only as dedicated hosts
            and not (self.glob == "*" and _is_only_by_name(hardware, has_nodes))
            and (not self.architectures or hardware.architecture in ("", *self.architectures))
            and all(least <= amounts[name] * UNIT <= most for name, (least, most) in self.bounds.items())
        )


def _is_only_by_name(hardware: Hardware, has_nodes: bool) -> bool:
    is_passed_over = family(hardware.name) in _FAMILIES_ONLY_BY_NAME and not has_nodes
    return series(hardware.name) in _ONLY_BY_NAME or hardware.has_gpu_slice or is_passed_over


def pattern_of(kind: InstanceType) -> Pattern | None:
    name = kind.node_config.get("InstanceType", kind.name)
    if kind.match is None and not is_pattern(name):
        return None
    glob = name if is_pattern(name) else "*"
    bounds, architectures = {}, frozenset({"x86_64"} if glob == "*" else ())
    for key, written in (kind.match or {}).items():
        try:
            if key.lower() == "architecture":
                architectures = _parse_architectures(written)
            elif canonical_name(key) in _KEYS:
                bounds[canonical_name(key)] = _parse_bounds(canonical_name(key), written)
            else:
                raise BadInput(f"unknown key{did_you_mean(key, _KEYS) or '; expected one of: ' + ', '.join(_KEYS)}")
        except BadInput as error:
            raise error.under("match", key) from None
    return Pattern(glob, bounds, architectures)


def _parse_architectures(written: object) -> frozenset[str]:
    names = [str(name).lower() for name in (written if isinstance(written, list) else [written])]
    if not names or not all(name in _ARCHITECTURES for name in names):
        raise BadInput(f"expected x86_64, arm64 or a list of both, got {shown(written)}")
    return frozenset(_ARCHITECTURES[name] for name in names)


def _parse_bounds(name: str, written: object) -> tuple[float, float]:
    if isinstance(written, Mapping) and written.keys() <= {"min", "max"}:
        ends = [written.get("min"), written.get("max")]
    else:
        ends = written if isinstance(written, list) else [written, written]
    if len(ends) != 2 or isinstance(ends[0], Mapping):
        raise BadInput(f"expected an amount, [least, most] or {{min: least, max: most}}, got {shown(written)}")
    least = 0 if ends[0] is None else parse_amount(name, ends[0])
    most = math.inf if ends[1] is None else parse_amount(name, ends[1])
    if least > most:
        raise BadInput(f"the minimum, {ends[0]}, is over the maximum, {ends[1]}")
    return least, most
