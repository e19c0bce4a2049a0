"""Finds a cluster's head, and says how to reach and terminate it."""

import contextlib
import time
from collections.abc import Callable, Sequence
from functools import cached_property

from autoscaler.client.remote import RemoteHead
from autoscaler.config.cluster import Config
from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.engine import HEAD_API_PORT
from autoscaler.control.ports.provider import Head
from autoscaler.model.errors import AutoscalerError
from autoscaler.providers.aws.account import Account, Record, Step
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.catalogue import settings_of
from autoscaler.providers.aws.defaults import head_folder, load_record
from autoscaler.providers.aws.deployment.login_key import login_key
from autoscaler.providers.aws.deployment.machine import HeadMachine
from autoscaler.providers.aws.deployment.order import SOFTWARE
from autoscaler.providers.aws.deployment.watch import head_state
from autoscaler.providers.aws.store import Store


class Cluster:
    def __init__(self, config: Config, clock: Clock, sleep: Callable[[float], None] = time.sleep) -> None:
        self.config, self.clock, self.sleep = config, clock, sleep
        self.name, self.settings = config.settings.cluster_name, settings_of(config)
        self.api = Api(self.settings, clock, sleep)
        self.account = Account(self.api, self.settings, self.name, sleep)
        self.machine = HeadMachine(self.api, self.name, clock, sleep)

    @property
    def is_this_machine(self) -> bool:
        return head_folder(self.name) is not None

    def hold_loop(self) -> None:
        """On the head: keeps its service from starting the loop again, until the next `up`."""
        if folder := head_folder(self.name):
            (folder / "held").touch()

    @cached_property
    def store(self) -> Store | None:
        """As `up` has left it."""
        return self.store_of(load_record(self.api, self.name))

    def store_of(self, record: Record) -> Store | None:
        bucket = self.settings.bucket or record.bucket
        return Store(self.api, bucket, self.name) if bucket else None

    def running_head(self) -> Head:
        if (head := self.machine.find()) is None:
            raise AutoscalerError(f"cluster {self.name} has no head in {self.api.region}; `autoscaler up` starts one")
        if head.state not in ("pending", "running"):
            raise AutoscalerError(f"the head {head.id} is {head.state}; `autoscaler up` starts it again")
        return head

    def last_head_id(self) -> str:
        """Also of one that has ended."""
        if head := self.machine.find():
            return head.id
        if not (head_id := self.store and self.machine.last_launched(self.store)):
            raise AutoscalerError(f"cluster {self.name} has had no head in {self.api.region}")
        return head_id

    def has_served(self, head: Head) -> bool:
        return bool(self.store and head_state(self.store, head.id).get("has_served"))

    def remote(self, head: Head) -> RemoteHead:
        """Its host keys come through the bucket, so the first login needs no trust."""
        state, api = head_state(self.store, head.id) if self.store else {}, self.config.settings.api
        address = head.private_address if self.settings.use_private_ip else head.address or head.private_address
        return RemoteHead(
            cluster_name=self.name,
            instance_id=head.id,
            host=address,
            user=state.get("user") or self.settings.run_as,
            key_file=str(login_key(self.config, self.account).path),
            host_keys=tuple(state.get("host_keys", ())),
            folder=state.get("folder") or SOFTWARE,
            api_port=api.port or HEAD_API_PORT,
            certificate=str(self.config.path(api.tls_cert)) if api.tls_cert else None,
        )

    def heads_to_end(self) -> list[Head]:
        """No trouble with the bucket may keep a head running."""
        if self.is_this_machine:
            return []
        with contextlib.suppress(AutoscalerError):
            return self.machine.awaited_heads(self.store)
        return self.machine.heads()

    def end(self, heads: Sequence[Head], are_stopped: bool) -> None:
        """A loop that was not stopped may buy until its machine has gone."""
        self.machine.terminate(heads, waits=not are_stopped)
        with contextlib.suppress(AutoscalerError):
            if store := self.store:
                # The order has a copy of the config's keys and certificates.
                store.delete(f"head/{each['Name']}" for each in store.list("head/") if each["Name"] != "launch.json")

    def removal(self) -> list[Step]:
        return self.account.removal()
