"""What each node costs now: that follows edits, the spot market, and which nodes are prepaid."""

from dataclasses import replace

from autoscaler.control.records import Node
from autoscaler.control.snapshot import Catalogue
from autoscaler.control.state.fleet import Fleet
from autoscaler.model.prepaid import allot


class Prices:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._catalogue: Catalogue | None = None
        self._with_prepaid: set[str] = set()

    def update(self, catalogue: Catalogue) -> None:
        is_new, self._catalogue = catalogue is not self._catalogue, catalogue
        if is_new:
            self._with_prepaid = {name for name, each in catalogue.types.items() if each.prepaid or each.reserved}
        if not (is_new or self._with_prepaid):
            return
        by_type: dict[str, list[Node]] = {}
        for node in self._fleet.nodes.values():
            if is_new or node.type_name in self._with_prepaid:
                by_type.setdefault(node.type_name, []).append(node)
        for name, nodes in by_type.items():
            if node_type := catalogue.types.get(name):
                prepaid, _ = allot(node_type, ((node.id, node.offering) for node in nodes))
                for node in (each for each in nodes if is_new or each.offering.prepaid is not (each.id in prepaid)):
                    self._reprice(node, catalogue, node.id in prepaid)

    def _reprice(self, node: Node, catalogue: Catalogue, is_prepaid: bool) -> None:
        node_type, offering = catalogue.type_of(node), node.offering
        price = offering.price
        if offering.prepaid or (node_type and any(each.market is offering.market for each in node_type.offerings)):
            price = catalogue.offering_of(node.type_name, offering.market, offering.zone).price
        new = replace(offering, price=0.0 if is_prepaid else price, prepaid=is_prepaid)
        if new != offering:
            self._fleet.put(node._replace(offering=new, lowest_price=min(new.price, node.lowest_price)))
