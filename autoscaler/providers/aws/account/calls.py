"""AWS calls on a cluster's resources, which may be missing, not yet visible, or someone else's."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from autoscaler.model.errors import AutoscalerError
from autoscaler.providers.aws.account.names import Names
from autoscaler.providers.aws.api import Api, Json
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.settings import Settings
from autoscaler.providers.aws.tags import CLUSTER, as_mapping

_LONGEST_PAUSE = 5.0

Tags = Iterable[Mapping[str, str]]


@dataclass(frozen=True)
class Calls:
    api: Api
    settings: Settings
    names: Names
    sleep: Callable[[float], None]

    def send(
        self,
        operation: str,
        parameters: Json,
        *,
        accept: tuple[str, ...] = (),
        wait_out: tuple[str, ...] = (),
        seconds: float = 60,
    ) -> Json:
        """`operation` is like iam:GetRole. An error in `accept` gives an empty answer; one in `wait_out` is retried."""
        service, _, action = operation.partition(":")
        pauses = self.pauses(seconds)
        while True:
            try:
                return self.api.call(service, action, parameters)
            except AwsError as error:
                if error.code in accept:
                    return {}
                if error.code not in wait_out or not next(pauses, False):
                    raise

    def pauses(self, seconds: float) -> Iterator[bool]:
        """Sleeps before each item, until that many seconds have been slept."""
        pause = 0.5
        while seconds > 0:
            self.sleep(pause)
            yield True
            seconds, pause = seconds - pause, min(2 * pause, _LONGEST_PAUSE)

    @property
    def tags(self) -> list[dict[str, str]]:
        return [{"Key": CLUSTER, "Value": self.names.cluster}]

    def is_ours(self, tags: Tags) -> bool:
        return as_mapping(tags).get(CLUSTER) == self.names.cluster

    def require_ours(self, what: str, tags: Tags, key: str = "") -> None:
        """`key` is where a config can name such a thing."""
        if not self.is_ours(tags):
            instead = f"name it or another under {key}, " if key else ""
            raise AutoscalerError(
                f"{what} exists without the tag {CLUSTER}={self.names.cluster}, so it is not this cluster's and is "
                f"left as it is; {instead}remove it, or choose another cluster_name"
            )
