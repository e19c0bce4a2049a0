"""Sizes the root volume of a type whose config does not, since an image's default has little free space."""

import math
from dataclasses import dataclass

from autoscaler.providers.aws.api import Json
from autoscaler.providers.aws.catalogue import Entry
from autoscaler.providers.aws.default_image import is_default

_ENVIRONMENT_GIB = 30  # Python with CUDA libraries and their downloads, or a container's image
_MOST_SPILL_GIB = 200
_ROOT_NAMES = ("/dev/sda", "/dev/sda1", "/dev/xvda", "/dev/xvda1")
_PROVISIONED = ("io1", "io2")


@dataclass(frozen=True)
class Volumes:
    mappings: list[Json]
    warning: str = ""
    doubt: str = ""  # why EC2 will refuse them


def with_root_volume(entry: Entry, image: Json, extra_gib: int, has_gp3: bool) -> Volumes:
    written, device = list(entry.parameters.get("BlockDeviceMappings", ())), image.get("RootDeviceName")
    images_own = (_mapping(image.get("BlockDeviceMappings", []), device) or {}).get("Ebs", {})
    if not (least := images_own.get("VolumeSize")):
        return Volumes(written)
    spill = min(math.ceil(entry.hardware.memory / 2**30), _MOST_SPILL_GIB) if entry.hardware else 0
    size = least + _ENVIRONMENT_GIB + spill + extra_gib
    root = _mapping(written, device)
    if root is None and (other := next(filter(None, (_mapping(written, name) for name in _ROOT_NAMES)), None)):
        # A second mapping might name the same device in another way.
        return Volumes(written, f"the image's root device is {device}, so {other['DeviceName']} may not size it")
    others, ebs = [each for each in written if each is not root], (root or {}).get("Ebs", {})
    if not ebs.keys() & {"VolumeSize", "SnapshotId"}:
        volume_type = {"VolumeType": "gp3"} if has_gp3 and images_own.get("VolumeType") not in _PROVISIONED else {}
        ebs = {"VolumeSize": size, **volume_type, "DeleteOnTermination": True, **ebs}
        return Volumes([{"DeviceName": device, "Ebs": ebs}, *others])
    asked = ebs.get("VolumeSize", math.inf)
    if asked >= least + extra_gib or "SnapshotId" in ebs:
        return Volumes(written)
    if asked >= least:
        return Volumes(written, f"{asked} GiB may not hold the image's {least} GiB and {extra_gib} GiB of files")
    if not is_default(entry.parameters.get("ImageId", "")):
        return Volumes(written, doubt=f"{asked} GiB is less than the {least} GiB of {image['ImageId']}")
    # The size may have suited an earlier default image.
    warning = f"{asked} GiB is less than the {least} GiB of the default image, so the root volume is made larger"
    return Volumes([{"DeviceName": device, "Ebs": ebs | {"VolumeSize": size}}, *others], warning)


def _mapping(mappings: list[Json], device: str | None) -> Json | None:
    return next((each for each in mappings if each.get("DeviceName") == device), None)
