"""Labels that Ray and this autoscaler both have, under different names."""

from collections.abc import Mapping, Sequence

from autoscaler.model.catalogue import InstanceType
from autoscaler.model.labels import MARKET_LABEL, PROVIDER_LABEL, REGION_LABEL, TYPE_LABEL, ZONE_LABEL

_OF_A_PLACE = {
    "ray.io/market-type": MARKET_LABEL,
    "ray.io/availability-zone": ZONE_LABEL,
    "ray.io/availability-region": REGION_LABEL,
}
_OURS = {"ray.io/node-group": TYPE_LABEL, **_OF_A_PLACE}


def for_raylet(kind: InstanceType) -> dict[str, str]:
    labels = kind.node_labels
    return {**{rays: labels[ours] for rays, ours in _OF_A_PLACE.items() if ours in labels}, **labels}


def of_raylet(labels: Mapping[str, str], ray_id: str) -> dict[str, str]:
    # Ray goes by the raylet's labels, so one that it lacks must not be taken from the node's type.
    lacking = dict.fromkeys((PROVIDER_LABEL, *_OF_A_PLACE.values()), "")
    renamed = {ours: labels[rays] for rays, ours in _OURS.items() if rays in labels}
    return {"ray.io/node-id": ray_id, **lacking, **renamed, **labels}  # older versions spell the id otherwise


def renamed_in_selectors(types: Sequence[InstanceType]) -> dict[str, str]:
    """Ours by Ray's name. A name that the config declares is a label like any other."""
    return {rays: ours for rays, ours in _OURS.items() if not any(rays in kind.labels for kind in types)}
