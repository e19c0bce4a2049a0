"""`Account`, the entry point for planning and removing what one cluster has in an AWS account."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path

from autoscaler.providers.aws.account.calls import Calls
from autoscaler.providers.aws.account.denial import Denied, explained, on_denial
from autoscaler.providers.aws.account.ingress import wanted_rules
from autoscaler.providers.aws.account.keys import Keys
from autoscaler.providers.aws.account.names import Names
from autoscaler.providers.aws.account.permissions import Topic
from autoscaler.providers.aws.account.plan import Needs, Plan, Step
from autoscaler.providers.aws.account.preparation import Preparation
from autoscaler.providers.aws.account.queue import Queue
from autoscaler.providers.aws.account.removal import Removal
from autoscaler.providers.aws.account.scope import Scope
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.settings import Settings


class Account:
    def __init__(self, api: Api, settings: Settings, cluster_name: str, sleep: Callable[[float], None]) -> None:
        self._api, self._settings, self._cluster_name, self._sleep = api, settings, cluster_name, sleep

    @cached_property
    def names(self) -> Names:
        caller = self._api.call("sts", "GetCallerIdentity", {})  # needs no permission
        return Names.of(self._cluster_name, caller["Account"], self._api.region, caller["Arn"].split(":")[1])

    def location(self) -> dict[str, str]:
        """Without the account while AWS cannot be asked."""
        with suppress(AwsError):
            return {"region": self._api.region, "account": self.names.account}
        return {"region": self._api.region}

    def plan(self, needs: Needs) -> Plan:
        """Only reads. After a step has failed, or the process was killed, a new plan has what remains."""
        wanted_rules(self._settings)  # for its errors, before any call
        return Preparation(self._calls, needs).plan()

    def update_rule(self) -> None:
        """Brings the EventBridge rule up to date, if there is one."""
        Queue(self._calls).update_rule()

    def removal(self) -> list[Step]:
        """Only reads. The steps are for a cluster whose instances have been told to terminate."""
        return Removal(self._calls).steps()

    def ray_key_pair(self) -> tuple[str, Path] | None:
        """The pair that `ray up` made in this region, and its private key, unless the cluster has another key."""
        with self._explaining("key"):
            return Keys(self._calls).rays()

    @property
    def _calls(self) -> Calls:
        return Calls(self._api, self._settings, self.names, self._sleep)

    @property
    def _scope(self) -> Scope:
        return Scope.of(self.names, self._settings)

    def _explaining(self, topic: Topic, *remaining: Topic) -> AbstractContextManager[None]:
        def stop(error: AwsError) -> None:
            raise Denied(explained({topic: error}, remaining, self._scope, naming=True)) from None

        return on_denial(stop)
