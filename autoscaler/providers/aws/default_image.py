"""Chooses the image of a type that names none, and finds the types that it cannot serve. Does no I/O."""

import re
from collections.abc import Mapping
from typing import Any

from autoscaler.model.amounts import GPU
from autoscaler.model.catalogue import InstanceType
from autoscaler.providers.aws.hardware import NEURON_CORES, Hardware, family
from autoscaler.providers.aws.settings import Settings

# NVIDIA's open driver, which the Deep Learning images have, starts with the T4's generation.
_OTHER_DRIVERS = {
    **dict.fromkeys(("g2", "g3", "g3s", "p2", "p3", "p3dn"), "NVIDIA's proprietary driver"),
    "g4ad": "AMD's amdgpu driver",
    "inf1": "Neuron driver 2.24",
}
_INSTALLS_A_DRIVER = re.compile(r"(?i)\bdrivers?\b|dkms|amdgpu|rocm|nvidia-linux")


def is_default(written: str) -> bool:
    return not written.startswith(("ami-", "resolve:ssm:"))


def is_deep_learning(written: str, settings: Settings) -> bool:
    """Ray's `latest_dlami` and `DEFAULT` stand for a Deep Learning image, which has Docker."""
    return bool(written) or settings.default_image == "latest_dlami"


def is_ubuntu(written: str, settings: Settings) -> bool:
    return settings.run_as == "ubuntu" or (is_deep_learning(written, settings) and settings.run_as != "ec2-user")


def why_unusable(kind: InstanceType, parameters: Mapping[str, Any], hardware: Hardware, settings: Settings) -> str:
    """Empty unless the node is sure to fail. EC2 would launch it all the same, and bill for it."""
    written = parameters.get("ImageId", "")
    if not is_default(written):
        return ""
    if family(hardware.name) == "a1" and not is_ubuntu(written, settings):
        remedy = "set provider.run_as to ubuntu, or name an image in node_config.ImageId"
        return f"Amazon Linux 2023 does not run on the processor of {hardware.name}; {remedy}"
    driver, resource = _missing_driver(hardware), GPU if hardware.gpus else NEURON_CORES
    set_up = "\n".join((*kind.setup_commands, parameters.get("UserData", "")))
    if not driver or kind.declared.get(resource) == 0 or _INSTALLS_A_DRIVER.search(set_up):
        return ""
    return f"{hardware.name} needs {driver}, which no default image has; name one that has it in node_config.ImageId"


def _missing_driver(hardware: Hardware) -> str:
    return "NVIDIA's GRID driver" if hardware.has_gpu_slice else _OTHER_DRIVERS.get(family(hardware.name), "")
