"""Takes the engine's secrets to nodes through an SSM SecureString, since anyone on a node can read user data."""

import math
import shlex
import threading

from autoscaler.control.ports.provider import Misconfigured, ProviderContext
from autoscaler.model.errors import AutoscalerError
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.settings import Settings
from autoscaler.providers.aws.user_data import SecretSource

_MOST_BYTES = 8192
_REWRITE_AFTER = 600.0  # in case someone has deleted it


class Secrets:
    def __init__(self, api: Api, settings: Settings, context: ProviderContext) -> None:
        self._api, self._context = api, context
        self._source = SecretSource(settings.secret_name(context.cluster_name), api.region, settings.endpoint_url or "")
        self._lock = threading.Lock()
        self._written, self._written_at = "", -math.inf

    def source(self) -> SecretSource | None:
        return self._source if self._context.secrets() else None

    def publish(self) -> None:
        value = "\n".join(f"export {name}={shlex.quote(text)}" for name, text in self._context.secrets().items())
        if len(value.encode()) > _MOST_BYTES:
            raise Misconfigured(f"the engine's secrets are over SSM's limit of {_MOST_BYTES:,} bytes", scope="all")
        with self._lock:
            now = self._context.clock.now()
            if value and (value != self._written or now > self._written_at + _REWRITE_AFTER):
                self._put(value)
                self._written, self._written_at = value, now

    def _put(self, value: str) -> None:
        parameter = {"Name": self._source.name, "Value": value, "Type": "SecureString"}
        try:
            self._api.call("ssm", "PutParameter", {**parameter, "Overwrite": True, "Tier": "Intelligent-Tiering"})
        except AwsError as error:
            # The code alone: SSM quotes a value that it refuses.
            message = f"ssm:PutParameter on {self._source.name} failed with {error.code}"
            raise (AutoscalerError(message) if error.is_passing else Misconfigured(message, scope="all")) from None
