"""`validate --online`: every reason why a launch would fail, found without launching."""

from collections.abc import Callable, Iterator
from functools import partial

from autoscaler.config.cluster import Config
from autoscaler.control.ports.provider import Order, Phase, Provider
from autoscaler.model.catalogue import InstanceType, Offering
from autoscaler.model.errors import BadInput
from autoscaler.providers.aws.api import Api, Json
from autoscaler.providers.aws.catalogue import Entry, Place
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.lookups import Lookups
from autoscaler.providers.aws.notices import InterruptionQueue
from autoscaler.providers.aws.request import tagged
from autoscaler.providers.aws.resolution import Resolution

Prepare = Callable[[InstanceType, Json, Offering], Json]


class Diagnosis:
    def __init__(self, config: Config, api: Api, lookups: Lookups, prepare: Prepare) -> None:
        self._config, self._api, self._lookups, self._prepare = config, api, lookups, prepare
        self._problems: list[str] = []

    def problems(self, provider: Provider, queue: InterruptionQueue | None) -> list[str]:
        try:
            alive = [each.id for each in provider.list() if each.phase is not Phase.ENDED]
        except AwsError as error:
            if error.is_passing or error.is_not_signed_in:
                return [str(error)]  # every other call would fail the same way
            alive = []
            self._problems.append(str(error))
        resolution = Resolution(self._config, self._api.region, self._lookups)
        self._attempt(resolution.look_up)
        self._problems += [*map(self._described, resolution.problems), *resolution.doubts]
        for entry in resolution.failed.values():
            self._attempt(partial(self._check_groups, entry, []), entry)
        # One type speaks for a pattern, since dry runs count against the rate limit of launches.
        samples = {entry.key: (entry, places) for entry, places in resolution.entries if entry.kind.max_workers != 0}
        for entry, places in samples.values():
            self._attempt(partial(self._check_groups, entry, places), entry)
            for market in entry.kind.markets:
                offering = Offering(0.0, market, places[0].zone, places[0].subnet)
                self._attempt(partial(self._check_launch, entry, offering), entry)
        # A policy that goes by tags can be tried only on an instance that has them.
        if alive:
            self._attempt(partial(self._dry_run, "TerminateInstances", {"InstanceIds": alive[:1]}))
        if queue:
            self._attempt(lambda: self._api.call("sqs", "GetQueueAttributes", {"QueueUrl": queue.url()}))
        return list(dict.fromkeys(self._problems))

    def _check_groups(self, entry: Entry, places: list[Place]) -> None:
        ids = entry.parameters.get("SecurityGroupIds", ())
        vpcs = {each["GroupId"]: each.get("VpcId") for each in self._lookups.groups("group_id", ids)} if ids else {}
        if wrong := list(_group_problems(ids, vpcs, places)):
            raise BadInput("; ".join(wrong))

    def _check_launch(self, entry: Entry, offering: Offering) -> None:
        request = self._prepare(entry.kind, dict(entry.parameters), offering)
        order = Order("dry-run", "dry-run", entry.kind.name, entry.kind.fingerprint, offering, 1, request)
        self._dry_run(
            "RunInstances", {**tagged(order, self._config.settings.cluster_name), "MinCount": 1, "MaxCount": 1}
        )

    def _dry_run(self, action: str, parameters: Json) -> None:
        try:
            self._api.call("ec2", action, {**parameters, "DryRun": True})
        except AwsError as error:
            if error.code != "DryRunOperation":
                raise

    def _attempt(self, step: Callable[[], object], entry: Entry | None = None) -> None:
        try:
            step()
        except (AwsError, BadInput) as error:
            self._problems.append(self._config.document.located(str(error), entry.at()) if entry else str(error))

    def _described(self, error: BadInput | AwsError) -> str:
        return self._config.document.located(str(error), error.at) if isinstance(error, BadInput) else str(error)


def _group_problems(ids: list[str], vpcs: dict[str, str | None], places: list[Place]) -> Iterator[str]:
    for group in ids:
        if group not in vpcs:
            yield f"there is no security group {group}"
        elif other := next((place for place in places if place.vpc and place.vpc != vpcs[group]), None):
            yield f"security group {group} is in {vpcs[group]}, but subnet {other.subnet} is in {other.vpc}"
