"""The names of a cluster's AWS resources. They must never change, since the resources are found by them."""

import hashlib
import re
from dataclasses import dataclass

_START = "autoscaler-"
_LONGEST, _LONGEST_BUCKET = 64, 63
_DIGITS = 8


def key_prefix(cluster_name: str) -> str:
    """The start of every key of the cluster, in any bucket."""
    return f"autoscaler/{cluster_name}/"


def record_name(cluster_name: str) -> str:
    return f"/autoscaler/{cluster_name}/resources"


def lease_path(cluster_name: str, provider: str = "") -> str:
    """`provider` is for one that follows another in the same region."""
    return f"/autoscaler/{cluster_name}/lease" + (provider and f"/provider-{digest(provider)}")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]


@dataclass(frozen=True)
class Names:
    partition: str
    account: str
    region: str
    cluster: str
    group: str
    key_pair: str
    head: str
    """The head's role, and its instance profile."""
    node: str
    bucket: str
    queue: str
    """The queue, and the rule that writes to it."""

    @classmethod
    def of(cls, cluster: str, account: str, region: str, partition: str = "aws") -> "Names":
        # EC2 ignores the case of a group's name, and no cluster's name has a plus sign.
        group = _START + cluster + ("" if cluster == cluster.lower() else f"+{digest(cluster)}")
        return cls(
            partition,
            account,
            region,
            cluster,
            group=group,
            key_pair=_START + cluster,
            head=_fitted(cluster, f"-{region}-head", _LONGEST),
            node=_fitted(cluster, f"-{region}-node", _LONGEST),
            bucket=_fitted(cluster, f"-{account}-{region}", _LONGEST_BUCKET),
            queue=_fitted(cluster, "-spot", _LONGEST),
        )

    def arn(self, service: str, resource: str) -> str:
        return f"arn:{self.partition}:{service}:{'' if service == 'iam' else self.region}:{self.account}:{resource}"


def _fitted(cluster: str, end: str, longest: int) -> str:
    """A name that had to be changed gets two dashes and a digest. No other has two dashes, so none collide."""
    room = longest - len(_START) - len(end)
    if len(cluster) <= room and re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", cluster):
        return _START + cluster + end
    plain = re.sub(r"[^a-z0-9]+", "-", cluster.lower())[: room - _DIGITS - 2].strip("-")
    return f"{_START}{plain}--{digest(cluster)}{end}"
