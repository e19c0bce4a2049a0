"""Builds everything that a worker is sent: its user data, and what that fetches from the bucket and from SSM."""

import contextlib
import math
import shlex
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from autoscaler.config.cluster import Config
from autoscaler.control.ports.provider import Misconfigured, ProviderContext, ShowProgress
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.software import Software
from autoscaler.providers.aws.account import Record
from autoscaler.providers.aws.api import Api, Json
from autoscaler.providers.aws.defaults import head_folder, named_profile
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.file_list import sent_files, synced_files
from autoscaler.providers.aws.secrets import Secrets
from autoscaler.providers.aws.settings import Settings
from autoscaler.providers.aws.software import for_worker
from autoscaler.providers.aws.store import Store
from autoscaler.providers.aws.uploads import Upload, listed_bytes
from autoscaler.providers.aws.user_data import NeedsBucket, NodeSettings, UserData, as_sent, user_data
from autoscaler.providers.node_script import node_script

_REMOTE = "RemoteScript"  # in an order's request, beside the parameters of RunInstances
_SEND_AGAIN_AFTER = 10.0


class Supplies:
    def __init__(self, api: Api, settings: Settings, context: ProviderContext) -> None:
        self._api, self._settings, self._context = api, settings, context
        self._secrets, self._head_folder = Secrets(api, settings, context), head_folder(context.cluster_name)
        self._is_on_head = self._head_folder is not None
        self._config, self._record = context.config, Record()
        self._head_versions: tuple[str, ...] = ()
        self._lock, self._sent_at = threading.Lock(), -math.inf

    def use(self, config: Config, record: Record) -> None:
        self._config, self._record = config, record
        with contextlib.suppress(OSError):
            if folder := self._head_folder:
                self._head_versions = tuple((folder / "env.versions").read_text(encoding="utf-8").split())

    @property
    def store(self) -> Store | None:
        bucket = self._settings.bucket or self._record.bucket
        return Store(self._api, bucket, self._context.cluster_name) if bucket else None

    def size_of_files(self, config: Config) -> int:
        """On a head, the folders hold what jobs have written too, so the size is that of what `up` sent."""
        synced = sum(each.size for each in synced_files(config).values())
        if not self._is_on_head:
            return synced + sum(each.size for each in sent_files(config).values())
        return synced + (listed_bytes(store, "files") if config.settings.files and (store := self.store) else 0)

    def parameters(self, kind: InstanceType, parameters: Mapping[str, Any], join_script: str) -> Json:
        """With the user data. Does no I/O."""
        software = self._context.software()
        if software and self._head_versions:
            software = replace(software, constraints=self._head_versions)
        try:
            data = self._user_data(kind, parameters, join_script, software)
        except NeedsBucket:
            if kind.packages:
                raise
            # The set-up has always had to install the engine where user data had no room for the installer.
            data = self._user_data(replace(kind, install_engine=False), parameters, join_script, None)
        return with_user_data(parameters, data, self.store)

    def before_launch(self, request: Mapping[str, Any]) -> Json:
        """Stores all that the request's nodes will fetch, and gives the parameters for EC2."""
        try:
            self._secrets.publish(self.store if self._record.bucket else None)
            self.send_files()
            return stored_for_ec2(request, self._api, self._context.cluster_name)
        except (AwsError, BadInput) as error:
            if isinstance(error, AwsError) and error.is_passing:
                raise
            raise Misconfigured(f"what nodes need cannot be stored: {error}", scope="all") from None

    def send_files(self, progress: ShowProgress = lambda *_: None) -> None:
        with self._lock:
            store, config, now = self.store, self._config, self._context.clock.now
            if store and not 0 <= now() - self._sent_at < _SEND_AGAIN_AFTER:
                if config.settings.files and not self._is_on_head:
                    Upload(store, "files", progress).send(sent_files(config))
                if config.settings.synced_files:
                    Upload(store, "synced", progress).send(synced_files(config))
                self._sent_at = now()

    def remove_secrets(self) -> None:
        self._secrets.remove(self.store)

    def _user_data(
        self, kind: InstanceType, parameters: Mapping[str, Any], join_script: str, software: Software | None
    ) -> UserData:
        settings, store = self._config.settings, self.store
        copied = ["files"] * bool(settings.files or self._is_on_head) + ["synced"] * bool(settings.synced_files)
        if copied and not store and join_script:
            raise AutoscalerError("`files` reach nodes through a bucket, and the cluster has none")
        # The bucket's own policy lets a role read it, where SSM would need a change to a role that is not ours.
        is_in_bucket = bool(self._record.bucket) and named_profile(parameters) != self._record.node_profile
        secret = self._secrets.source(is_in_bucket) if join_script else ()
        node = node_settings(self._api, self._settings, store)
        node = replace(node, secret=secret, copied=tuple(copied) if store else (), follows=self._is_on_head)
        installation = for_worker(kind, settings, software, self._is_on_head)
        after = [*installation.after, "autoscaler_use_scratch"]
        if secret:
            after.append(f"autoscaler_use_secrets {shlex.join((*secret, node.region, node.endpoint))}")
        script = node_script(kind, join_script, owns_machine=True, before=installation.before, after=after)
        return user_data(node, script, installation.wanted, parameters.get("UserData", ""))


def node_settings(api: Api, settings: Settings, store: Store | None) -> NodeSettings:
    node = NodeSettings(api.region, settings.endpoint_url or "", settings.run_as)
    return replace(node, bucket=store.bucket, prefix=store.prefix) if store else node


def with_user_data(parameters: Mapping[str, Any], data: UserData, store: Store | None) -> Json:
    remote = {_REMOTE: [store.bucket, data.remote_key, data.remote_text]} if store and data.remote_key else {}
    return {**parameters, "UserData": data.text, **remote}


def stored_for_ec2(request: Mapping[str, Any], api: Api, cluster_name: str) -> Json:
    """Stores the script anew for each launch, since the bucket lets old ones expire, and gives the rest."""
    parameters = dict(request)
    if remote := parameters.pop(_REMOTE, None):
        bucket, key, text = remote
        Store(api, bucket, cluster_name).put(key, text.encode())
    return parameters | {"UserData": as_sent(parameters["UserData"])}
