"""Records which cluster and providers a ledger belongs to, and refuses a config for another.

Under another name or provider its nodes would be missing from the listing, and so be forgotten while they run.
"""

from collections.abc import Mapping
from typing import Any

from autoscaler.config.cluster import Config
from autoscaler.control.ledger import Change, Ledger, Table
from autoscaler.model.errors import BadInput
from autoscaler.service.plugins import required_provider
from autoscaler.service.state_folder import StateFolder

Identity = list[str | None]  # a provider's type and region, and the prefix of its ids
_TABLES: tuple[Table, ...] = ("nodes", "launches")


def claim_for_cluster(ledger: Ledger, config: Config, folder: StateFolder) -> None:
    """The first provider of a type may be renamed, and others added. One that has nodes may not be left out."""
    before, now, name = _stored(ledger), _providers_of(config), config.settings.cluster_name
    cluster, first = ledger.fact("cluster"), next(iter(before), next(iter(now)))
    changes: list[Change] = []
    for table in _TABLES:
        for key, row in ledger.read(table, lambda _, row: row).items():
            old = row.get("provider") or first
            new = _successor(old, before, now) if before else first
            if new is None or (cluster and cluster[0] != name):
                whose = " ".join(filter(None, (cluster[0], *before.get(old, [old])[:2])))
                restore = f"restore the name and place of the provider {old}, or " * (len(now) > 1 and new is None)
                raise BadInput(
                    f"the state folder {folder.path} has running nodes of cluster {whose}; {restore}"
                    "end them with `autoscaler down` and the old config, or choose another --state-dir"
                )
            changes += [(table, key, {**row, "provider": new})] if row.get("provider") != new else []
    facts: dict[str, Any] = {"cluster": [name, *next(iter(now.values()))[:2]], "providers": now}
    changes += [("facts", key, value) for key, value in facts.items() if ledger.fact(key) != value]
    if changes:
        ledger.write(changes)


def may_be_for(ledger: Ledger, config: Config) -> bool:
    """A loop of the same name in another region or on another provider runs another cluster."""
    before, now = _stored(ledger), _providers_of(config)
    return not before or any(_successor(old, before, now) for old in before)


def _providers_of(config: Config) -> dict[str, Identity]:
    return {
        name: [(choice := required_provider(part)).name, getattr(choice.settings, "region", None), part.id_prefix]
        for name, part in config.parts().items()
    }


def _stored(ledger: Ledger) -> dict[str, Identity]:
    cluster = ledger.fact("cluster")
    return ledger.fact("providers") or ({cluster[1]: [*cluster[1:], ""]} if cluster else {})


def _successor(old: str, before: Mapping[str, Identity], now: Mapping[str, Identity]) -> str | None:
    """One that was there before under its own name is another site, however alike the two look."""
    names = (name for name in now if name == old or name not in before)
    return next((name for name in names if now[name] == before.get(old)), None)
