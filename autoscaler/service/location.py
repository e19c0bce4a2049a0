"""Remembers a cluster's region and account, since the shell's may change between `run` and `down`."""

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace

from autoscaler.client.discovery import make_private_folder
from autoscaler.client.remote import known_head
from autoscaler.config.cluster import Config
from autoscaler.control.ledger import Ledger, LedgerError
from autoscaler.model.errors import BadInput
from autoscaler.service.state_folder import StateFolder


class Location:
    def __init__(self, config: Config, folder: StateFolder, of_its_loop: Mapping[str, str] | None = None) -> None:
        """`config` has one provider. A loop that runs knows where it is, even if its state folder has gone."""
        self._config, self._file = config, folder.path / "-".join(filter(None, (config.id_prefix, "location.json")))
        self._name, self._stored = config.settings.cluster_name, dict[str, str]()
        with contextlib.suppress(OSError, ValueError, TypeError):
            stored = dict(json.loads(self._file.read_bytes()))
            self._stored = stored if stored.get("cluster") == self._name and _has_machines(folder, self._name) else {}
        if not hasattr(config.provider and config.provider.settings, "region"):
            self._stored = {}
        elif not self._stored:
            self._stored = dict(of_its_loop or _region_of_nodes(folder, config))

    @property
    def config(self) -> Config:
        """With the region of the cluster's machines, where the file names none."""
        provider, region = self._config.provider, self._stored.get("region")
        if not (provider and region and getattr(provider.settings, "region", "") is None):
            return self._config
        settings = provider.settings.model_copy(update={"region": region})
        return replace(self._config, provider=replace(provider, settings=settings))

    def check(self, found: Mapping[str, str]) -> None:
        for key, source in (("account", "these credentials are for"), ("region", "the file names")):
            if (stored := self._stored.get(key)) and stored != found.get(key, stored):
                raise BadInput(
                    f"cluster {self._name} has machines in {key} {stored}, and {source} {found[key]}; go back to "
                    f"{stored}, or choose another cluster_name. If they have gone, delete {self._file}"
                )

    def keep(self, found: Mapping[str, str]) -> None:
        self.check(found)
        if found:
            make_private_folder(self._file.parent)
            draft = self._file.with_suffix(".tmp")
            draft.write_text(json.dumps({**self._stored, **found, "cluster": self._name}))
            draft.replace(self._file)


def _has_machines(folder: StateFolder, name: str) -> bool:
    """A ledger that cannot be read may have some."""
    with contextlib.suppress(LedgerError), contextlib.closing(Ledger.copy_of(folder.ledger)) as ledger:
        return bool(
            known_head(name) or ledger.read("nodes", lambda *_: None) or ledger.read("launches", lambda *_: None)
        )
    return True


def _region_of_nodes(folder: StateFolder, config: Config) -> dict[str, str]:
    """An earlier release stored no region, and a zone's name starts with it."""
    with contextlib.suppress(LedgerError), contextlib.closing(Ledger.copy_of(folder.ledger)) as ledger:
        is_its = (ledger.fact("cluster") or [None])[0] == config.settings.cluster_name and not ledger.fact("providers")
        for zone in ledger.read("nodes", lambda _, row: row["offering"]["zone"]).values() if is_its else ():
            if found := re.match(r"[a-z]+(-[a-z]+)+-\d+", zone):
                return {"region": found[0]}
    return {}
