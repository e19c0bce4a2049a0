"""Coordinates several aws providers in one region, which share reservations, the lease and `up`'s record."""

import threading
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakValueDictionary

from autoscaler.control.ports.provider import ProviderContext
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.catalogue import Entry, settings_of
from autoscaler.providers.aws.settings import Settings

PREPARING = threading.Lock()  # held while one of them makes things in the account

_LOCK = threading.RLock()
_OPEN: WeakValueDictionary[tuple[Path, str, str], "Peer"] = WeakValueDictionary()


class Peer:
    """What one provider tells the others in this process."""

    def __init__(self, api: Api, context: ProviderContext) -> None:
        self.name, self.settings = context.id_prefix, settings_of(context.config)
        self._key = context.state_dir, context.cluster_name, self.name
        self._place = context.state_dir, context.cluster_name, api.region, api.endpoint_url
        self._reservations: set[str] = set()
        self.entries: Sequence[Entry] = ()  # those that it may launch
        with _LOCK:
            if not self.name:
                # The first is made first. One that is left from an earlier set would keep its reservations.
                for key in [key for key in _OPEN if key[:2] == self._key[:2]]:
                    _OPEN.pop(key, None)
            _OPEN[self._key] = self

    def close(self) -> None:
        with _LOCK:
            if _OPEN.get(self._key) is self:
                del _OPEN[self._key]

    def in_region(self) -> list["Peer"]:
        """With this one. The config's first provider leads, and the others follow by name."""
        with _LOCK:
            others = [each for each in _OPEN.values() if each._place == self._place and each.name != self.name]
        return sorted((self, *others), key=lambda each: each.name)

    def in_account(self) -> list["Peer"]:
        return [each for each in self.in_region() if each.settings.profile == self.settings.profile]

    def claim_reservations(self, ids: set[str]) -> set[str]:
        with _LOCK:
            self._reservations = ids.difference(*(each._reservations for each in self.in_region() if each is not self))
            return self._reservations


def differences(peers: Sequence[Settings]) -> list[str]:
    """The settings that go into the one role of a region's nodes, and on which these disagree."""
    return [key for key in ("bucket", "secret_parameter") if len({getattr(each, key) for each in peers}) > 1]
