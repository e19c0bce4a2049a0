"""The head as a config of one type, so that it is looked up and priced as any type is."""

from dataclasses import dataclass, replace
from typing import Any

from autoscaler.config import ray_dialect
from autoscaler.config.cluster import Config, instance_type
from autoscaler.config.document import Document
from autoscaler.config.schema import HeadEntry, TypeEntry
from autoscaler.model.catalogue import Market
from autoscaler.model.errors import BadInput, KeyPath, shown
from autoscaler.providers.aws import node_config
from autoscaler.providers.aws.catalogue import settings_of

HEAD = "head"
_ENTRY = ("available_instance_types", HEAD)


@dataclass(frozen=True)
class _HeadDocument(Document):
    """Takes paths in the one type's entry, and names the head's keys."""

    whole: Document

    def located(self, message: str, path: KeyPath) -> str:
        return self.whole.located(message, ("head", *path[2:]) if path[:2] == _ENTRY else path)


def head_config(config: Config) -> Config:
    """Raises BadInput, with the line and key that the user wrote."""
    if problem := ray_dialect.head_problem(config.document):
        raise BadInput(problem)
    try:
        return _as_one_type(config)
    except BadInput as error:
        raise BadInput(config.document.located(str(error), error.at)) from None


def check_head(config: Config) -> list[str]:
    """A wrong `head` is an error. What is wrong in Ray's keys for it is a warning, since `run` does not read them."""
    if isinstance(config.document.data, dict) and config.document.data.get("head") is not None:
        _as_one_type(config)
    try:
        head_config(config)
    except BadInput as error:
        return [f"`up` will refuse: {error}"]
    return []


def _as_one_type(config: Config) -> Config:
    head = config.settings.head or HeadEntry()
    try:
        parameters = _parameters(head)
        # A template of its own may ask for spot, but what the provider asks for is meant for workers.
        by_default = None if "LaunchTemplate" in parameters else (Market.ON_DEMAND,)
        entry = TypeEntry().model_copy(
            update={
                **{key: getattr(head, key) for key in ("resources", "labels", "price", "setup_commands")},
                "install_engine": head.install_engine,
                "node_config": parameters,
                "market": (Market.SPOT,) if node_config.asks_for_spot(parameters) else by_default,
            }
        )
        kind = instance_type(HEAD, entry, config.settings)
        whole = node_config.parameters_of(kind, settings_of(config))
        node_config.check_tags(whole)
        node_config.subnets_of(kind, settings_of(config), whole)
    except BadInput as error:
        raise error.under("head") from None
    return replace(
        config,
        settings=config.settings.model_copy(update={"available_instance_types": {HEAD: entry}}),
        types=(kind,),
        warnings=(),
        obstacles=(),
        document=_HeadDocument(config.document.source, config.document.data, config.document),
    )


def _parameters(head: HeadEntry) -> dict[str, Any]:
    try:
        parameters = node_config.checked(head.node_config, is_for_head=True)
    except BadInput as error:
        raise error.under("node_config") from None
    at = ("node_config", "InstanceType") if "InstanceType" in parameters else ("instance_type",)
    name = parameters.setdefault("InstanceType", head.instance_type)
    if name != head.instance_type and "instance_type" in head.model_fields_set:
        raise BadInput(f"is {name}, but instance_type is {head.instance_type}; keep one", *at)
    if not node_config.is_type_name(name):
        raise BadInput(f"expected one EC2 type such as m6i.large, got {shown(name)}", *at)
    return parameters
