"""Whether a machine of the price table can be launched like a type that the config has, and do that type's work."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from autoscaler.model.amounts import ACCELERATORS, GPU, UNIT
from autoscaler.model.catalogue import InstanceType
from autoscaler.providers.aws.hardware import Hardware, family, series
from autoscaler.providers.aws.node_config import is_type_name
from autoscaler.providers.aws.patterns import Pattern

# Of one card, in GB, by EC2 family. Price tables do not have it.
_FAMILIES_BY_GPU_MEMORY = {
    8: "g3 g3s g4ad",
    12: "p2",
    16: "g4dn g5g p3",
    24: "g5 g6 gr6",
    32: "g7 p3dn",
    40: "p4d",
    48: "g6e",
    80: "p4de p5",
    96: "g7e",
    141: "p5e p5en",
}
_GPU_MEMORY = {name: size for size, names in _FAMILIES_BY_GPU_MEMORY.items() for name in names.split()}
_GPU_SERIES = ("g", "gr", "p")
_OTHER_CHIPS = ("f", "vt", "dl", "inf", "trn", "mac")
# These launch parameters hold for one type alone.
_OF_ONE_TYPE = re.compile(
    r"'(CpuOptions|CreditSpecification|CapacityReservationTarget|HostId|HostResourceGroupArn|NetworkCardIndex|MaxPrice"
    r"|efa|efa-only|host|capacity-block)'"
)
_NEEDS_A_GPU = re.compile(r"(?i)nvidia|cuda|gpu")
_ANY_TYPE = Pattern("*", {}, frozenset())


@dataclass(frozen=True)
class Sibling:
    kind: InstanceType
    key: str  # of its entry in the config
    machine: str  # its name in the price table
    hardware: Hardware | None
    parameters: Mapping[str, Any] = field(default_factory=dict)  # for its launches

    @property
    def has_gpus(self) -> bool:
        return GPU in self.kind.resources

    def can_launch(self, new: Hardware) -> bool:
        """Whether its image, set-up and launch parameters work on `new`."""
        if _OF_ONE_TYPE.search(repr(self.parameters)) or _has_other_chips(new.name) or _has_other_chips(self.machine):
            return False
        if _architecture(new.name, new) != _architecture(self.machine, self.hardware):
            return False
        if new.gpus:
            takes_all = not self.hardware or self.hardware.gpus * UNIT == self.kind.resources.get(GPU)
            is_alike = _maker(new.name, new) == _maker(self.machine, self.hardware)
            return self.has_gpus and takes_all and is_alike and not new.has_gpu_slice
        if is_type_name(new.name) and series(new.name) in _GPU_SERIES:
            return False  # the table leaves its GPUs out
        set_up = "\n".join((*self.kind.setup_commands, self.parameters.get("UserData", "")))
        return not (ACCELERATORS & self.kind.resources.keys() and _NEEDS_A_GPU.search(set_up))

    def is_no_better_than(self, new: Hardware) -> bool:
        """In what a replay cannot see: a GPU's memory, the processor's generation and local disks."""
        if new.gpus:
            return self.has_no_more_gpu_memory(new)
        if not (is_type_name(new.name) and is_type_name(self.machine)) or self.has_gpus:
            return True
        return _generation(new.name) >= _generation(self.machine) and _has_disks(new.name) >= _has_disks(self.machine)

    def has_no_more_gpu_memory(self, new: Hardware) -> bool:
        own, its = _GPU_MEMORY.get(family(self.machine)), _GPU_MEMORY.get(family(new.name))
        if own and its:
            return its >= own
        if is_type_name(new.name):
            return family(new.name) == family(self.machine)
        return self.hardware is not None and self.hardware.gpu_model == new.gpu_model


def is_ordinary(new: Hardware) -> bool:
    """Not one with rationed CPUs, a slow boot or few zones, none of which a replay sees."""
    if not is_type_name(new.name):
        return True
    is_special = "flex" in new.name or "metal" in new.name or series(new.name) in ("hpc", "u")
    return not is_special and _ANY_TYPE.covers(new) and (bool(new.gpus) or _generation(new.name) >= 5)


def _has_other_chips(name: str) -> bool:
    return is_type_name(name) and series(name) in _OTHER_CHIPS


def _architecture(name: str, hardware: Hardware | None) -> str:
    if hardware and hardware.architecture:
        return "arm64" if re.search("arm|aarch", hardware.architecture) else "x86_64"
    return "arm64" if is_type_name(name) and re.match(r"a1\.|[a-z]+[0-9]+g", name) else "x86_64"


def _maker(name: str, hardware: Hardware | None) -> str:
    model = f"{hardware.gpu_maker} {hardware.gpu_model}" if hardware else ""
    return "AMD" if family(name) == "g4ad" or re.search(r"(?i)amd|radeon|\bmi[0-9]", model) else "NVIDIA"


def _generation(name: str) -> int:
    return int(re.findall("[0-9]+", name)[0])


def _has_disks(name: str) -> bool:
    return series(name) in ("i", "im", "is", "d", "h") or bool(re.match(r"[a-z]+[0-9]+[a-z]*d", name))
