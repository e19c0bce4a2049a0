"""What `scale` and `adapt` have asked for, laid over the config as minimums and maximums."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from autoscaler.config.cluster import Config
from autoscaler.model.catalogue import InstanceType


@dataclass(frozen=True)
class Sizing:
    """In nodes. It only narrows what the config allows: the config's limits and minimums hold."""

    is_adaptive: bool = True
    # When adaptive, these are a head start, and each is dropped once it is reached.
    counts: Mapping[str, int] = field(default_factory=dict)
    minimum: int = 0
    maximum: int | None = None
    default_type: str = ""  # of the nodes that `minimum` adds

    def applied(self, config: Config) -> Config:
        floors = {kind.name: kind.min_workers for kind in config.types}
        bounds = (config.settings.max_workers, self.maximum if self.is_adaptive else None)
        most = min((bound for bound in bounds if bound is not None), default=None)
        most = None if most is None else max(most, sum(floors.values()))

        def lift(kind: InstanceType, wanted: int) -> None:
            left = None if most is None else most - sum(floors.values()) + floors[kind.name]
            allowed = min(bound for bound in (wanted, kind.max_workers, left) if bound is not None)
            floors[kind.name] = max(floors[kind.name], allowed)

        for kind in config.types:
            if kind.name in self.counts:
                lift(kind, self.counts[kind.name])
        for kind in config.types:
            if self.is_adaptive and kind.name == self.default_type:
                lift(kind, self.minimum - sum(floors.values()) + floors[kind.name])
        types = tuple(self._bounded(kind, floors[kind.name]) for kind in config.types)
        return replace(config, types=types, settings=config.settings.model_copy(update={"max_workers": most}))

    def _bounded(self, kind: InstanceType, floor: int) -> InstanceType:
        is_fixed = not self.is_adaptive or kind.name in self.counts
        return replace(kind, min_workers=floor, max_workers=floor if is_fixed else kind.max_workers)
