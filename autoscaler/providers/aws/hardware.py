"""The CPUs, memory and accelerators of an EC2 type."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from autoscaler.model.amounts import CPU, GPU, MEMORY, Resources
from autoscaler.model.catalogue import Market

NEURON_CORES = "neuron_cores"
# The share of the nominal memory that the hypervisor and the kernel are taken to keep, until a node is measured.
MEMORY_OVERHEAD = 0.075

_OWN_QUOTAS = {
    **dict.fromkeys(("g", "gr", "vt"), "G and VT"),
    "p": "P",
    "f": "F",
    "x": "X",
    "dl": "DL",
    "inf": "Inf",
    "trn": "Trn",
    "hpc": "HPC",
    "u": "high-memory",
}


@dataclass(frozen=True, slots=True)
class Hardware:
    name: str
    cpus: float
    memory: int  # nominal, in bytes
    gpus: float = 0  # devices as a node sees them
    gpu_share: float = 0  # in whole cards, which is less where a device is a slice of one
    gpu_maker: str = ""
    gpu_model: str = ""
    neuron_cores: int = 0
    architecture: str = ""
    has_spot: bool = True

    @classmethod
    def from_ec2(cls, described: Mapping[str, Any]) -> Self:
        cards = described.get("GpuInfo", {}).get("Gpus", ())
        # A slice of a card has a Count of 0.
        counts = [card.get("Count") or card.get("LogicalGpuCount") or 1 for card in cards]
        # Inferentia is listed under InferenceAcceleratorInfo as well, which is therefore not read.
        devices = described.get("NeuronInfo", {}).get("NeuronDevices", ())
        return cls(
            name=described["InstanceType"],
            cpus=described["VCpuInfo"]["DefaultVCpus"],
            memory=described["MemoryInfo"]["SizeInMiB"] * 2**20,
            gpus=sum(counts),
            gpu_share=sum(
                count * (card.get("GpuPartitionSize") or 1) for count, card in zip(counts, cards, strict=True)
            ),
            gpu_maker=cards[0].get("Manufacturer", "") if cards else "",
            gpu_model=cards[0].get("Name", "") if cards else "",
            neuron_cores=sum(device["Count"] * device["CoreInfo"]["Count"] for device in devices),
            architecture=max(described["ProcessorInfo"]["SupportedArchitectures"], key=lambda name: name != "i386"),
            has_spot="spot" in described.get("SupportedUsageClasses", ("spot",)),
        )

    @property
    def has_gpu_slice(self) -> bool:
        return self.gpu_share < self.gpus

    @property
    def nominal(self) -> Resources:
        return Resources.of({CPU: self.cpus, MEMORY: self.memory, GPU: self.gpus, NEURON_CORES: self.neuron_cores})

    @property
    def usable(self) -> Resources:
        whole_mebibytes = int(self.memory * (1 - MEMORY_OVERHEAD)) >> 20 << 20
        return Resources(self.nominal | Resources.of({MEMORY: whole_mebibytes}))


def series(type_name: str) -> str:
    """The letters before the generation: `m` for m6i.large."""
    return re.split("[^a-z]", type_name, maxsplit=1)[0]


def family(type_name: str) -> str:
    return type_name.partition(".")[0]


def quota_group(type_name: str, market: Market) -> str:
    """EC2 limits vCPUs by group of series and by market, across a region."""
    return f"{_OWN_QUOTAS.get(series(type_name), 'standard')} {market} instances"
