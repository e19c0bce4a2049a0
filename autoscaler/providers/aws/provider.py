"""The `Provider` interface, implemented on EC2."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from autoscaler.config.cluster import Config
from autoscaler.control.ports.provider import (
    Head,
    Instance,
    Lease,
    Notice,
    Order,
    Phase,
    Provider,
    ProviderContext,
    Resolved,
    ShowProgress,
)
from autoscaler.model.catalogue import InstanceType, Offering
from autoscaler.providers.aws.account import Account, Record
from autoscaler.providers.aws.account.names import digest
from autoscaler.providers.aws.api import Api, Json
from autoscaler.providers.aws.boot_logs import BootLogs
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.catalogue import ON_DEMAND
from autoscaler.providers.aws.defaults import default_groups, head_folder, load_record, names_groups, with_defaults
from autoscaler.providers.aws.diagnosis import Diagnosis
from autoscaler.providers.aws.errors import NO_ANSWER, AwsError
from autoscaler.providers.aws.instances import Instances, listing_lag
from autoscaler.providers.aws.lease import SsmLease
from autoscaler.providers.aws.lookups import Lookups
from autoscaler.providers.aws.maintenance import Maintenance
from autoscaler.providers.aws.notices import InterruptionQueue
from autoscaler.providers.aws.patterns import pattern_of
from autoscaler.providers.aws.peers import PREPARING, Peer
from autoscaler.providers.aws.prerequisites import provide, update_rule
from autoscaler.providers.aws.pricing import Pricing
from autoscaler.providers.aws.request import for_offering
from autoscaler.providers.aws.reservations import Reservations
from autoscaler.providers.aws.resolution import Resolution
from autoscaler.providers.aws.settings import Settings
from autoscaler.providers.aws.supplies import Supplies


class AwsProvider(Provider):
    def __init__(
        self, settings: Settings, context: ProviderContext, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        clock, queue = context.clock, settings.interruption_queue
        self._api = api = Api(settings, clock, sleep)
        self.listing_lag = listing_lag(api)
        self._settings, self._context, self._config = settings, context, context.config
        self._cache = Cache(settings, api.region)
        self._lookups, self._pricing = Lookups(api, self._cache, clock), Pricing(api, self._cache, clock)
        self._instances = Instances(api, context.cluster_name, clock, self.listing_lag)
        self._account = Account(api, settings, context.cluster_name, sleep)
        self._supplies, self._logs = Supplies(api, settings, context), BootLogs(api, context.state_dir, clock)
        self._reservations = Reservations(api, self._lookups, self._account, context.cluster_name, clock)
        self._queue = self._interruption_queue(queue) if queue else None
        self._peer = Peer(api, context)
        shares_region = len(self._peer.in_region()) > 1
        self._lease = SsmLease(api, context.cluster_name, clock, context.id_prefix if shares_region else "")
        self._record: Record | None = None
        self._may_prepare_account = False
        self._types_with_nodes: set[str] | None = None
        # By fingerprint too: the loop launches a type's last version while its edit is being resolved.
        self._parameters: dict[tuple[str, str], Mapping[str, Any]] = {}

    def resolve(self, config: Config) -> Resolved:
        self._config, name = config, self._context.cluster_name
        record = self._use(self._current_record())
        extra_gib = math.ceil(self._supplies.size_of_files(config) / 2**30)
        resolution = Resolution(config, self._api.region, self._lookups, extra_gib=extra_gib)
        if self._types_with_nodes is None and any(map(pattern_of, config.types)):
            self.list()
        resolution.look_up(self._types_with_nodes or ())
        bought = [(entry, places) for entry, places in resolution.entries if entry.kind.max_workers != 0]
        if fatal := resolution.mistakes or (resolution.problems if not bought else ()):
            raise fatal[0]
        has_secrets = bool(self._context.secrets())
        self._peer.entries = [each for each, _ in bought]
        if self._may_prepare_account:
            with PREPARING:
                record = self._use(provide(self._account, config, self._peer.in_account(), record, has_secrets))
        parameters = {entry.kind.name: entry.parameters for entry, _ in resolution.entries}
        for entry, places in bought:
            vpcs = () if names_groups(entry.parameters) else (place.vpc for place in places)
            groups = default_groups(record, vpcs, name, self._lookups)
            parameters[entry.kind.name] = with_defaults(entry.parameters, groups, record.key_name, record.node_profile)
        self._reservations.refresh(bought)
        shares = self._reservations.shares(bought, self._peer.claim_reservations)
        types = [
            self._with_own_quotas(replace(kind, reserved=dict(shares.get(kind.name, {}))))
            for kind in resolution.priced_types(self._pricing, self._cache)
        ]
        self._parameters |= {(kind.name, kind.fingerprint): parameters[kind.name] for kind in types}
        warnings = [*resolution.doubts, *resolution.warnings]
        if has_secrets and not all("IamInstanceProfile" in parameters[entry.kind.name] for entry, _ in bought):
            secret = self._settings.secret_name(name)
            warnings.append(f"nodes read the engine's secrets from {secret}, which needs an instance_profile")
        return Resolved(tuple(types), tuple(warnings), resolution.unusable)

    def before_launching(self, progress: ShowProgress) -> None:
        self._may_prepare_account = head_folder(self._context.cluster_name) is None
        self.resolve(self._config)
        if self._may_prepare_account and self._record and self._record.queue:
            update_rule(self._account)
        self._supplies.send_files(progress)

    def diagnose(self, config: Config) -> Sequence[str]:
        return Diagnosis(config, self._api, self._lookups, _for_dry_run).problems(self, self._queue)

    def prepare(self, kind: InstanceType, offering: Offering, join_script: str) -> Mapping[str, Any]:
        parameters = self._parameters[kind.name, kind.fingerprint]
        return for_offering(self._supplies.parameters(kind, parameters, join_script), offering)

    def launch(self, order: Order) -> Sequence[Instance]:
        return self._instances.launch(replace(order, request=self._supplies.before_launch(order.request)))

    def list(self) -> Sequence[Instance]:
        listed = self._instances.list()
        self._types_with_nodes = {each.type_name for each in listed if each.phase is not Phase.ENDED}
        return listed if self._record is None else self._logs.explained(listed, self._supplies.store)

    def terminate(self, ids: Sequence[str]) -> None:
        self._instances.terminate(ids)

    def notices(self) -> Sequence[Notice]:
        return self._queue.notices(self._instances) if self._queue else ()

    def read_lease(self) -> Lease:
        return self._lease.read()

    def replace_lease(self, old: Lease, new: Lease) -> bool:
        return self._lease.replace(old, new)

    def remove_lease(self) -> None:
        self._lease.remove()

    def location(self) -> Mapping[str, str]:
        return self._account.location()

    def node_log(self, instance_id: str) -> str | None:
        self._need_record()
        return self._logs.log(instance_id, self._supplies.store)

    def listed_head(self) -> Head | None:
        if not (head := next((each for each in self._instances.heads if each.state != "terminated"), None)):
            return None
        written = self._config.settings.head
        return replace(head, price=(written and written.price) or self._cache.values(ON_DEMAND).get(head.type_name, 0))

    def remove_secrets(self) -> None:
        self._need_record()
        self._supplies.remove_secrets()

    def close(self) -> None:
        self._peer.close()
        self._api.close()

    def _with_own_quotas(self, kind: InstanceType) -> InstanceType:
        """Each account has its own in each region."""
        if not (first := self._peer.in_account()[0].name):
            return kind
        offerings = (replace(each, quota_group=f"{each.quota_group} of {first}") for each in kind.provider_offerings)
        return replace(kind, provider_offerings=tuple(offerings))

    def _interruption_queue(self, url_or_name: str) -> InterruptionQueue:
        context = self._context
        path = context.state_dir / f"maintenance{context.id_prefix and '-' + digest(context.id_prefix)}.json"
        return InterruptionQueue(self._api, url_or_name, context.clock, Maintenance(path))

    def _need_record(self) -> None:
        if self._record is None:
            self._use(self._current_record())

    def _current_record(self) -> Record:
        """A subnet may have a way to EC2 alone, and a cluster that `up` has not prepared needs no more."""
        try:
            return load_record(self._api, self._context.cluster_name, not self._peer.in_account()[0].name)
        except AwsError as error:
            if error.code != NO_ANSWER:
                raise
            return self._record or Record()

    def _use(self, record: Record) -> Record:
        self._supplies.use(self._config, record)
        if record.queue and not self._queue:
            self._queue = self._interruption_queue(record.queue)
        self._record = record
        return record


def _for_dry_run(kind: InstanceType, parameters: Mapping[str, Any], offering: Offering) -> Json:
    return for_offering({key: value for key, value in parameters.items() if key != "UserData"}, offering)
