"""What the nodes have cost and what spot has saved, over time. Time in which no loop ran is left out, as unknown."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from autoscaler.control.journal import Journal
from autoscaler.control.ledger import Ledger, LedgerError
from autoscaler.control.records import Node
from autoscaler.control.snapshot import Catalogue
from autoscaler.model.catalogue import Market, PriceSource

MOST_SPANS = 2_000
_EXACT_SPANS, _HOURLY_SPANS = 800, 800  # what is left when there are too many
_SAVE_EVERY = 60.0  # so much may be shown as unknown after a crash


class Span(NamedTuple):
    """A stretch of time at one cost."""

    start: float
    end: float
    hourly_cost: float
    hourly_spot_saving: float
    is_estimate: bool  # some of the prices were


def is_estimate(node: Node, catalogue: Catalogue) -> bool:
    """The on-demand price is an estimate too, where it stands in for a spot price that is not known."""
    kind = catalogue.types.get(node.type_name)
    if kind is None or node.offering.price != kind.price:
        return False
    is_stand_in = node.offering.market is Market.SPOT and kind.spot_price != kind.price
    return is_stand_in or kind.price_source is PriceSource.ESTIMATE


def spot_saving(node: Node, catalogue: Catalogue) -> float | None:
    """Of a spot node, in dollars an hour, against its type's on-demand price. None unless both prices are known.

    An estimate errs high on purpose, so a saving against it would too. A spot price that is not known is taken to be
    the on-demand price.
    """
    kind = catalogue.resolved(node.type_name)
    if kind is None or kind.price_source is PriceSource.ESTIMATE:
        return None
    return None if node.offering.price == kind.price != kind.spot_price else kind.price - node.offering.price


class CostHistory:
    def __init__(self, ledger: Ledger, journal: Journal) -> None:
        self._rows, self._saved_at = journal.rows, -math.inf
        stored: dict[str, Span | None] = {}
        # A fleet must not be left without a loop for the sake of a chart.
        with suppress(LedgerError):
            stored = ledger.read("costs", _restore)
        self._rows.update({("costs", key): None for key, span in stored.items() if span is None})
        self.spans = tuple(sorted(filter(None, stored.values())))  # replaced, never changed
        self._is_running = False  # the last span is this run's
        self._fleet: object = None
        self._rates = 0.0, 0.0, False  # of that fleet

    def record(self, now: float, nodes: Iterable[Node], catalogue: Catalogue, longest_gap: float) -> None:
        """A tick that comes more than `longest_gap` after the last says nothing about the time between them."""
        # A steady fleet of thousands is the same objects as before, which is quick to see.
        if (fleet := (tuple(nodes), catalogue)) != self._fleet:
            self._fleet, self._rates = fleet, _rates(*fleet)
        rates = self._rates
        if self.spans and now < self.spans[-1].end:
            # The clock has been set back, and two costs cannot stand at one time.
            self._keep([span._replace(end=min(span.end, now)) for span in self.spans if span.start < now])
        goes_on = self._is_running and bool(self.spans) and now - self.spans[-1].end <= longest_gap
        if goes_on:
            self.spans = (*self.spans[:-1], self.spans[-1]._replace(end=now))
        if not goes_on or self.spans[-1][2:] != rates:
            self.save()
            earlier = self.spans[:-1] if self.spans and self.spans[-1].start == now else self.spans
            self.spans, self._is_running = (*earlier, Span(now, now, *rates)), True
            self.save()
        elif now >= self._saved_at + _SAVE_EVERY:
            self.save()
        if len(self.spans) > MOST_SPANS:
            self._keep([*[*_by_hour(self.spans[:-_EXACT_SPANS])][-_HOURLY_SPANS:], *self.spans[-_EXACT_SPANS:]])

    def save(self) -> None:
        """With the journal's next write."""
        if self._is_running and self.spans:
            last = self.spans[-1]
            self._rows["costs", repr(last.start)], self._saved_at = last[1:], last.end

    def _keep(self, spans: Sequence[Span]) -> None:
        before, after = set(self.spans), set(spans)
        self._rows.update({("costs", repr(span.start)): None for span in before - after})
        self._rows.update({("costs", repr(span.start)): span[1:] for span in after - before})
        self.spans, self._saved_at = tuple(spans), -math.inf


def _rates(nodes: Iterable[Node], catalogue: Catalogue) -> tuple[float, float, bool]:
    billed = [node for node in nodes if node.is_billed]
    return (
        round(sum([node.offering.price for node in billed]), 6),
        round(sum([spot_saving(n, catalogue) or 0.0 for n in billed if n.offering.market is Market.SPOT]), 6),
        any(is_estimate(node, catalogue) for node in billed),
    )


def _restore(key: str, row: Any) -> Span | None:
    with suppress(ValueError, TypeError, LookupError):
        span = Span(float(key), float(row[0]), float(row[1]), float(row[2]), bool(row[3]))
        return span if all(map(math.isfinite, span)) and span.start <= span.end else None
    return None


def _by_hour(spans: Sequence[Span]) -> Iterator[Span]:
    """Neighbours that start in the same hour become their mean, which keeps the totals and the gaps."""
    merged = spans[0]
    for span in spans[1:]:
        if span.start != merged.end or span.start // 3600 != merged.start // 3600:
            yield merged
            merged = span
            continue
        share = (span.end - span.start) / (span.end - merged.start)
        cost = merged.hourly_cost + share * (span.hourly_cost - merged.hourly_cost)
        saving = merged.hourly_spot_saving + share * (span.hourly_spot_saving - merged.hourly_spot_saving)
        merged = Span(merged.start, span.end, cost, saving, merged.is_estimate or span.is_estimate)
    yield merged
