"""Launches the head's instance. There is never a second one, even if `up` is killed or repeated."""

import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.provider import Head, Instance, NoStock, Order, Phase, Rejected, TokenSpent
from autoscaler.model.catalogue import Market, Offering
from autoscaler.model.errors import AutoscalerError
from autoscaler.providers.aws.api import Api, Json
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.head_config import HEAD
from autoscaler.providers.aws.instances import Instances, listing_lag
from autoscaler.providers.aws.store import Store
from autoscaler.providers.aws.supplies import stored_for_ec2
from autoscaler.providers.aws.tags import HEAD_OWNER

_INTENT = "head/launch.json"
_OVER = ("shutting-down", "terminated")
_POLL_EVERY, _CHANGES_WITHIN, _PROFILE_WITHIN = 1.0, 900.0, 120.0
_MOSTLY_LISTED_WITHIN = 15.0
_LOST_RACE = ("PreconditionFailed", "ConditionalRequestConflict")


class HeadMachine:
    def __init__(self, api: Api, cluster_name: str, clock: Clock, sleep: Callable[[float], None]) -> None:
        self._api, self._cluster_name, self._clock, self._sleep = api, cluster_name, clock, sleep
        self._lag = listing_lag(api)
        self._instances = Instances(api, cluster_name, clock, self._lag)
        self.workers: Sequence[Instance] = ()

    def heads(self) -> list[Head]:
        """Those that have not been told to end. Also sets `workers`."""
        self.workers = [each for each in self._instances.list() if each.phase not in (Phase.ENDING, Phase.ENDED)]
        return [each for each in self._instances.heads if each.state not in _OVER]

    def find(self) -> Head | None:
        if len(heads := self.heads()) > 1:
            ids = " and ".join(each.id for each in heads)
            raise AutoscalerError(f"the cluster has several heads, {ids}; end them with `autoscaler down`")
        return heads[0] if heads else None

    def described(self, head_id: str) -> Head | None:
        """In any state. None while EC2 does not list it."""
        self.heads()
        return next((each for each in self._instances.heads if each.id == head_id), None)

    def once_listed(self, head_id: str) -> Head | None:
        """That mostly takes a moment."""
        deadline = self._clock.now() + _MOSTLY_LISTED_WITHIN
        while not (head := self.described(head_id)) and self._clock.now() < deadline:
            self._sleep(_POLL_EVERY)
        return head

    def launch(self, store: Store, fingerprint: str, requests: Mapping[Offering, Json]) -> str:
        """Each launch is in the bucket before EC2 hears of it, so the next `up` repeats it and makes no other."""
        refusal: Rejected | None = None
        for offering, request in requests.items():
            order = Order(uuid.uuid4().hex, HEAD_OWNER, HEAD, fingerprint, offering, 1, request)
            try:
                return self._launch_once(store, order)
            except NoStock as error:
                refusal = error
            except Rejected as error:
                raise AutoscalerError(f"EC2 refused the head: {error}") from None
        raise AutoscalerError(f"EC2 has no stock for the head now; try again, or name another type: {refusal}")

    def start(self, head: Head) -> None:
        self._wait_until(head.id, "stopped", "pending", "running")
        self._api.call("ec2", "StartInstances", {"InstanceIds": [head.id]})
        self._wait_until(head.id, "pending", "running")

    @staticmethod
    def last_launched(store: Store) -> str:
        return str((store.get_json(_INTENT) or {}).get("id", ""))

    def awaited_heads(self, store: Store | None) -> list[Head]:
        """Also one that was launched a moment ago, and that EC2 does not list yet."""
        intent = store.get_json(_INTENT) if store else None
        while not (heads := self.heads()) and intent and self._is_recent(intent):
            if any(each.id == intent["id"] for each in self._instances.heads):
                break
            self._sleep(_POLL_EVERY)
        return heads

    def terminate(self, heads: Sequence[Head], waits: bool) -> None:
        self._instances.terminate([each.id for each in heads])
        for head in heads if waits else ():
            self._wait_until(head.id, "terminated")

    def _launch_once(self, store: Store, fresh: Order) -> str:
        while True:
            data, etag = store.get_with_etag(_INTENT)
            intent = json.loads(data) if data else None
            if intent and self._is_recent(intent) and (head_id := self._send(store, intent)):
                return head_id
            if head := self.find():
                return head.id
            intent = {"order": asdict(fresh), "at": self._clock.now(), "id": ""}
            if self._claim(store, intent, etag) and (head_id := self._send(store, intent)):
                return head_id

    def _claim(self, store: Store, intent: Json, etag: str) -> bool:
        """False if another `up` has come first."""
        try:
            store.put(_INTENT, json.dumps(intent).encode(), **({"IfMatch": etag} if etag else {"IfNoneMatch": "*"}))
        except AwsError as error:
            if error.code not in (*_LOST_RACE, "NoSuchKey"):
                raise
            return False
        return True

    def _send(self, store: Store, intent: Json) -> str | None:
        """None if what it launched has ended since."""
        if intent["id"]:
            head = self.described(intent["id"])
            return None if head and head.state in _OVER else str(intent["id"])
        try:
            (instance,) = self._run(_order(intent["order"]))
        except TokenSpent:
            return None
        except Rejected:
            store.delete([_INTENT])
            raise
        if instance.phase in (Phase.ENDING, Phase.ENDED):
            return None
        store.put(_INTENT, json.dumps({**intent, "id": instance.id}).encode())
        return instance.id

    def _run(self, order: Order) -> Sequence[Instance]:
        order = replace(order, request=stored_for_ec2(order.request, self._api, self._cluster_name))
        deadline = self._clock.now() + _PROFILE_WITHIN
        while True:
            try:
                return self._instances.launch(order)
            except AutoscalerError as error:
                # With its token the call can be repeated. A new role or group takes some seconds to reach EC2.
                is_early = any(sign in str(error).lower() for sign in ("iam instance profile", "invalidgroup.notfound"))
                if self._clock.now() > deadline or (isinstance(error, Rejected) and not is_early):
                    raise
            self._sleep(2 * _POLL_EVERY)

    def _is_recent(self, intent: Json) -> bool:
        """By either machine's clock, which may differ."""
        return bool(abs(self._clock.now() - intent["at"]) < self._lag + _PROFILE_WITHIN * (not intent["id"]))

    def _wait_until(self, head_id: str, *states: str) -> None:
        deadline = self._clock.now() + _CHANGES_WITHIN
        while (head := self.described(head_id)) and head.state not in states:
            if self._clock.now() > deadline or (head.state == "terminated"):
                raise AutoscalerError(f"the head {head_id} is {head.state}, and has not become {states[0]}")
            self._sleep(_POLL_EVERY)


def _order(stored: Mapping[str, Any]) -> Order:
    offering = Offering(**{**stored["offering"], "market": Market(stored["offering"]["market"])})
    return Order(**{**stored, "offering": offering})
