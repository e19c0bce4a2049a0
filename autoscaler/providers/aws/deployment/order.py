"""Builds what `up` sends to the head: the loop's config and code, and the set-up. node/head.py applies it."""

import hashlib
import json
import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name

from autoscaler.config.cluster import Config
from autoscaler.config.dumping import as_yaml
from autoscaler.control.ports.engine import HEAD_API_PORT, HeadService
from autoscaler.model.catalogue import InstanceType
from autoscaler.model.errors import BadInput
from autoscaler.model.software import Software, own_python
from autoscaler.providers.aws.account import Record
from autoscaler.providers.aws.account.record import Stored
from autoscaler.providers.aws.api import Json
from autoscaler.providers.aws.defaults import record_path
from autoscaler.providers.aws.deployment import package
from autoscaler.providers.aws.node_files import shipped
from autoscaler.providers.aws.software import enter_workdir, for_head
from autoscaler.providers.aws.user_data import FOLDER
from autoscaler.providers.node_script import set_up_script

DescribeHead = Callable[[Config, str, Callable[..., str]], HeadService]

SOFTWARE = f"{FOLDER}/software"
# The head puts its own address in place of this, so that all can be sent before it is launched.
ADDRESS = "address-of-the-head.invalid"
_TOOLS = ("__main__.py", "__init__.py", "client.py", "sync.py", "agent.py", "environment.py", "services.py", "head.py")
_TYPES = "available_instance_types"
_LARGEST_SIDE_FILE = 2**25


class HeadOrder:
    def __init__(self, config: Config, head: InstanceType, region: str, describe: DescribeHead | None) -> None:
        self._config, self._head = config, head
        self._data: Json = json.loads(json.dumps(config.native))  # a copy that shares nothing, as anchors would
        self._side_files: dict[str, bytes] = {}
        for section, key in (("provider", "type"), ("engine", "type"), ("head", "instance_type")):
            if isinstance(self._data.get(section), str):
                self._data[section] = {key: self._data[section]}
        self._service = describe(config, ADDRESS, self._send) if describe else HeadService()
        self._adapt(region)

    @property
    def setup_key(self) -> str:
        """Without the versions, which are the running head's from the second `up` on."""
        settings, head = self._config.settings, self._head
        parts = [head.setup_commands, head.packages, head.install_engine, settings.python, dict(settings.mirrors)]
        engine = self._service.software and self._service.software.distribution
        return hashlib.sha256(json.dumps([*parts, engine, settings.workdir, [*settings.files]]).encode()).hexdigest()

    @property
    def api(self) -> tuple[str, int]:
        """Where the loop listens, for a program on the head."""
        host, port = self._data["api"].get("host") or "127.0.0.1", self._config.settings.api.port or HEAD_API_PORT
        return "127.0.0.1" if host in ("0.0.0.0", "::") else host, port

    def config_for(self, address: str) -> str:
        return as_yaml(self._data).replace(ADDRESS, address)

    def files(
        self, record: Record, price: float, public_key: str, versions: Mapping[str, str], may_buy: bool
    ) -> dict[str, bytes]:
        """By their paths on the head. `versions` are those of a head that runs, which an edit leaves as they are."""
        settings, service, software = self._config.settings, self._service, self._software(versions)
        installation = for_head(self._head, settings, software)
        order = {
            # Every `up` is carried out, so that running it again repairs and retries.
            "nonce": uuid.uuid4().hex,
            "placeholder": ADDRESS,
            "public_key": public_key,
            "setup_key": self.setup_key,
            "setup": set_up_script(self._head, installation.before, installation.after),
            "software": installation.wanted,
            "variables": service.variables,
            "enter_workdir": enter_workdir(settings),
            "engine": service.script,
            "engine_port": service.port,
            "loop": self._loop(software),
            **dict(zip(("api_host", "api_port"), self.api, strict=True)),
            "api_has_tls": bool(settings.api.tls_cert),
        }
        texts = {"order.json": json.dumps(order), **shipped(*_TOOLS, "software.sh")}
        data = {**self._data, "head": {**(self._data.get("head") or {}), "price": price}}
        if not may_buy:
            types = {name: {**(entry or {}), "min_workers": 0} for name, entry in data[_TYPES].items()}
            data |= {_TYPES: types, "max_workers": 0}
        texts["config/cluster.yaml"] = as_yaml(data)
        files = {name: text.encode() for name, text in texts.items()} | {"package.zip": package.archive()}
        files |= {f"config/{name}": data for name, data in self._side_files.items()}
        files[record_path(settings.cluster_name)] = Stored(record).text().encode()
        return {f"~/head/{name}": data for name, data in files.items()}

    def _adapt(self, region: str) -> None:
        """Takes out what holds only on this machine."""
        data, settings = self._data, self._config.settings
        own = {key: value for key, value in data["provider"].items() if key not in ("profile", "ssh_private_key")}
        data["provider"] = own | {"region": region}
        data["api"] = {**(data.get("api") or {}), "port": settings.api.port or HEAD_API_PORT}
        data["packages"], data["files"] = list(settings.packages), {target: target for target in settings.files}
        data["python"] = settings.python
        for section, keys in self._service.config.items():
            data[section] = {**(data.get(section) or {}), **keys}
        for path in (("price_file",), ("api", "tls_cert"), ("api", "tls_key")):
            if self._holder(path).get(path[-1]):
                self._send(*path)

    def _holder(self, keys: tuple[str, ...]) -> Json:
        holder = self._data
        for key in keys[:-1]:
            holder = holder[key]
        return holder

    def _send(self, *keys: str) -> str:
        path = self._config.path(str(self._holder(keys)[keys[-1]]))
        try:
            with path.open("rb") as file:
                data = file.read(_LARGEST_SIDE_FILE + 1)
        except OSError as error:
            raise BadInput(self._config.document.located(f"{path} cannot be read: {error.strerror}", keys)) from None
        if len(data) > _LARGEST_SIDE_FILE:
            raise BadInput(self._config.document.located(f"{path} is over {_LARGEST_SIDE_FILE // 2**20} MiB", keys))
        name = ".".join(keys) + re.sub(r"[^\w.]", "", path.suffix)
        self._side_files[name] = data
        there = self._holder(keys)[keys[-1]] = f"{SOFTWARE}/config/{name}"
        return there

    def _software(self, versions: Mapping[str, str]) -> Software | None:
        if (software := self._service.software) is None:
            return None
        settings = self._config.settings
        names = {canonicalize_name(re.split(r"[^\w.-]", each)[0] or "-") for each in settings.packages}
        is_chosen = bool(names & {software.distribution, software.requirement.partition("[")[0]})
        version = versions.get("version") or ("" if is_chosen else software.version)
        return replace(software, python=versions.get("python") or settings.python or own_python(), version=version)

    def _loop(self, software: Software | None) -> dict[str, Any]:
        engine = self._config.engine
        return {
            "title": "the loop",
            "python": own_python(),
            "oldest_python": package.OLDEST_PYTHON,
            "leniency": {},
            "requirements": package.requirements(engine.name if engine else None),
            "constraints": package.installed_versions(),
            "mirrors": self._config.settings.mirrors.model_dump(exclude_none=True),
            "engine": software.requirement if software else "",
            "engine_version": software.pinned.removeprefix(software.requirement) if software else "",
        }
