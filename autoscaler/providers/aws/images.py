"""Which image a type boots where its config names no AMI."""

from autoscaler.model.errors import BadInput
from autoscaler.providers.aws.hardware import Hardware
from autoscaler.providers.aws.lookups import Lookups

_SSM = "resolve:ssm:"
_AMAZON_LINUX = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-{architecture}"
_UBUNTU = "/aws/service/canonical/ubuntu/server/24.04/stable/current/{debian}/hvm/ebs-gp3/ami-id"
_NVIDIA = "/aws/service/deeplearning/ami/{architecture}/base-oss-nvidia-driver-gpu-{system}/latest/ami-id"
_NEURON = "/aws/service/neuron/dlami/base/{system}/latest/image_id"


def pinned_image(written: str, hardware: Hardware | None, run_as: str, lookups: Lookups) -> tuple[str, str | None]:
    """An AMI id, and a warning if it is not what the type calls for."""
    if written.startswith("ami-"):
        return written, None
    if written.startswith(_SSM):
        if found := lookups.parameter(written.removeprefix(_SSM)):
            return found, None
        raise BadInput(f"SSM has no parameter {written.removeprefix(_SSM)}")
    wanted, lacks = _default_parameter(bool(written), hardware, run_as)
    plain = _filled(_AMAZON_LINUX, hardware, "")
    if found := lookups.parameter(wanted):
        return found, lacks and f"the default image has no {lacks}; name an image that has"
    if found := lookups.parameter(plain):
        no_user = " and no user ubuntu" if run_as == "ubuntu" else ""
        return found, f"SSM has no {wanted}, so it boots plain Amazon Linux, with no GPU drivers{no_user}"
    raise BadInput(f"is needed, since SSM has no default image at {plain}")


def _default_parameter(is_dlami: bool, hardware: Hardware | None, run_as: str) -> tuple[str, str | None]:
    """Ray's `latest_dlami` and `DEFAULT` stand for a Deep Learning image on Ubuntu."""
    is_ubuntu = run_as == "ubuntu" or (is_dlami and run_as != "ec2-user")
    maker = hardware.gpu_maker if hardware else ""
    if hardware and hardware.neuron_cores:
        template = _NEURON
    elif maker == "NVIDIA" or is_dlami:
        template = _NVIDIA
    else:
        template = _UBUNTU if is_ubuntu else _AMAZON_LINUX
    lacks = f"drivers for {maker} GPUs" if maker not in ("", "NVIDIA") else None
    if hardware and hardware.has_gpu_slice:
        lacks = "GRID driver, which a slice of a GPU needs"
    return _filled(template, hardware, "ubuntu-24.04" if is_ubuntu else "amazon-linux-2023"), lacks


def _filled(template: str, hardware: Hardware | None, system: str) -> str:
    is_arm = hardware is not None and hardware.architecture == "arm64"
    return template.format(
        architecture="arm64" if is_arm else "x86_64", debian="arm64" if is_arm else "amd64", system=system
    )
