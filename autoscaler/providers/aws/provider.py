"""The provider port, on EC2."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autoscaler.config.cluster import Config
from autoscaler.control.ports.provider import Instance, Notice, Order, Provider, ProviderContext, Resolved
from autoscaler.model.catalogue import InstanceType, Offering
from autoscaler.providers.aws.api import Api, Json
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.diagnosis import Diagnosis
from autoscaler.providers.aws.instances import Instances
from autoscaler.providers.aws.lookups import Lookups
from autoscaler.providers.aws.notices import InterruptionQueue
from autoscaler.providers.aws.pricing import Pricing
from autoscaler.providers.aws.request import for_offering
from autoscaler.providers.aws.resolution import Resolution
from autoscaler.providers.aws.secrets import Secrets
from autoscaler.providers.aws.settings import Settings
from autoscaler.providers.aws.user_data import user_data

_LISTING_LAG = 300.0  # what AWS says to allow for
_EMULATOR_LISTING_LAG = 45.0


class AwsProvider(Provider):
    def __init__(
        self, settings: Settings, context: ProviderContext, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        clock, queue = context.clock, settings.interruption_queue
        self.listing_lag = _EMULATOR_LISTING_LAG if settings.endpoint_url else _LISTING_LAG
        self._settings = settings
        self._api = api = Api(settings, clock, sleep)
        self._cache = Cache(settings, api.region)
        self._lookups, self._pricing = Lookups(api, self._cache, clock), Pricing(api, self._cache, clock)
        self._instances = Instances(api, context.cluster_name, clock, self.listing_lag)
        self._secrets = Secrets(api, settings, context)
        self._queue = InterruptionQueue(api, queue, clock) if queue else None
        # By fingerprint too: the loop launches a type's last version while its edit is being resolved.
        self._parameters: dict[tuple[str, str], Mapping[str, Any]] = {}

    def resolve(self, config: Config) -> Resolved:
        resolution = Resolution(config, self._api.region, self._lookups)
        resolution.look_up()
        if resolution.problems:
            raise resolution.problems[0]
        types = resolution.priced_types(self._pricing, self._cache)
        parameters = {entry.kind.name: entry.parameters for entry, _ in resolution.entries}
        self._parameters |= {(kind.name, kind.fingerprint): parameters[kind.name] for kind in types}
        has_profiles = all("IamInstanceProfile" in parameters[kind.name] for kind in types if kind.max_workers != 0)
        warnings = [*resolution.doubts, *resolution.warnings]
        if (source := self._secrets.source()) and not has_profiles:
            warnings.append(f"nodes read the engine's secrets from {source.name}, which takes an instance_profile")
        return Resolved(tuple(types), tuple(warnings))

    def diagnose(self, config: Config) -> Sequence[str]:
        return Diagnosis(config, self._api, self._lookups, self._request).problems(self, self._queue)

    def prepare(self, kind: InstanceType, offering: Offering, join_script: str) -> Mapping[str, Any]:
        return self._request(kind, self._parameters[kind.name, kind.fingerprint], offering, join_script)

    def _request(
        self, kind: InstanceType, parameters: Mapping[str, Any], offering: Offering, join_script: str = ""
    ) -> Json:
        own = parameters.get("UserData", "")
        script = user_data(kind, join_script, own, self._settings.run_as, self._secrets.source())
        return for_offering({**parameters, "UserData": script}, offering)

    def launch(self, order: Order) -> Sequence[Instance]:
        self._secrets.publish()
        return self._instances.launch(order)

    def list(self) -> Sequence[Instance]:
        return self._instances.list()

    def terminate(self, ids: Sequence[str]) -> None:
        self._instances.terminate(ids)

    def notices(self) -> Sequence[Notice]:
        return self._queue.notices(self._instances) if self._queue else ()

    def close(self) -> None:
        self._api.close()
