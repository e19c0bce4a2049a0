"""What every plan must satisfy, and the best plan by brute force. Neither shares code with the planner."""

import math
from collections import Counter
from functools import cache

from autoscaler.model.amounts import GPU, UNIT, Resources
from autoscaler.model.demand import Kind, Strategy
from tests.planner.making import bought, ended


def devices_of(gpus):
    return [UNIT] * (gpus // UNIT) + [gpus % UNIT] * (gpus % UNIT > 0)


@cache
def _arrangeable(shares, levels):
    if not shares:
        return True
    return sum(shares) <= sum(levels) and any(
        _arrangeable(shares[1:], tuple(sorted((*levels[:at], level - shares[0], *levels[at + 1 :]))))
        for at, level in enumerate(levels)
        if level >= shares[0]
    )


def fits(shapes, room, labels, devices=None):
    shares = sorted((share for shape in shapes for share in devices_of(shape.resources.get(GPU, 0))), reverse=True)
    return (
        Resources.total(shape.resources for shape in shapes).fits_in(room)
        and all(shape.selector.matches(labels) for shape in shapes)
        and _arrangeable(tuple(shares), tuple(devices_of(room.get(GPU, 0)) if devices is None else devices))
    )


def check(snapshot, plan):
    types = {offer.type.name: offer.type for offer in snapshot.types}
    nodes = {node.id: node for node in snapshot.nodes}
    homes = []
    for node_id, holds in plan.placed.items():
        node = nodes[node_id]
        assert node.serving and node_id not in ended(plan)
        _check_room(holds, node.total, node.free, node.labels, node.free_gpus)
        homes.append((node_id, 1, holds))
    for launch in plan.launch:
        kind = types[launch.type_name]
        assert launch.count > 0 and launch.reason and (launch.holds or kind.min_workers)
        _check_room(launch.holds, kind.resources, kind.resources, kind.labels_in(launch.offering), None)
        homes.append((None, launch.count, launch.holds))
    _check_accounts(snapshot, plan, homes)
    _check_gangs(snapshot, homes)
    _check_limits(snapshot, plan)
    for node in map(nodes.get, ended(plan)):
        assert node.owned and node.state == "ready" and not node.busy and not node.leaving
        staying = [other for other in snapshot.nodes if other.serving and other.id not in ended(plan)]
        assert sum(other.type_name == node.type_name for other in staying) >= types[node.type_name].min_workers
    assert 0 <= plan.lower_bound <= plan.hourly_cost


def _check_room(holds, total, free, labels, free_gpus):
    assert all(hold.count > 0 for hold in holds)
    requested = [hold.shape for hold in holds if hold.kind is Kind.REQUEST for _ in range(hold.count)]
    others = [hold.shape for hold in holds if hold.kind is not Kind.REQUEST for _ in range(hold.count)]
    assert fits(requested, total, labels)
    assert fits(others, free, labels, free_gpus)


def _check_accounts(snapshot, plan, homes):
    wanted, found = Counter(), Counter()
    for entry in snapshot.demand:
        wanted[Kind.DEMAND, entry.name, entry.shape] += entry.count
    owners = [(Kind.GANG, gang.name, gang.bundles) for gang in snapshot.gangs]
    owners += [(Kind.REQUEST, request.name, request.bundles) for request in snapshot.requests]
    for kind, name, bundles in (*owners, (Kind.HEADROOM, "", snapshot.headroom)):
        for shape, count in bundles:
            wanted[kind, name, shape] += count
    for _, number, holds in homes:
        for hold in holds:
            found[hold.kind, hold.name, hold.shape] += hold.count * number
    for entry in plan.unplaced:
        assert entry.reason and entry.count > 0
        if entry.kind is Kind.GANG:
            found.update({key: count for key, count in wanted.items() if key[:2] == (Kind.GANG, entry.name)})
        else:
            found[entry.kind, entry.name, entry.shape] += entry.count
    assert found == wanted


def _check_gangs(snapshot, homes):
    for gang in snapshot.gangs:
        parts = [
            (node_id, number, each)
            for node_id, number, holds in homes
            if (each := sum(hold.count for hold in holds if (hold.kind, hold.name) == (Kind.GANG, gang.name)))
        ]
        if gang.strategy is Strategy.STRICT_PACK:
            assert sum(number for _, number, _ in parts) <= 1
        if gang.strategy is Strategy.STRICT_SPREAD:
            assert all(each == 1 and node_id not in gang.placed_on for node_id, _, each in parts)


def _check_limits(snapshot, plan):
    owned, new = [node for node in snapshot.nodes if node.owned], bought(plan)
    for offer in (offer for offer in snapshot.types if offer.type.name in new):
        name = offer.type.name
        assert offer.available is None or new[name] <= offer.available
        after = new[name] + sum(node.type_name == name for node in owned)
        assert offer.type.max_workers is None or after <= offer.type.max_workers
    assert math.isclose(plan.hourly_cost, sum(o.price * new.get(o.type.name, 0) for o in snapshot.types), abs_tol=1e-9)
    if new and snapshot.max_workers is not None:
        assert len(owned) + sum(new.values()) <= snapshot.max_workers
    if plan.hourly_cost and snapshot.max_hourly_cost is not None:
        assert sum(node.price for node in owned) + plan.hourly_cost <= snapshot.max_hourly_cost + 1e-6


def best_by_brute_force(snapshot):
    """For pending demand alone: the bundles left over at each priority from the highest, and the price."""
    bundles = [entry for entry in snapshot.demand for _ in range(entry.count)]
    priorities = sorted({entry.priority for entry in bundles}, reverse=True)
    there = Counter(node.type_name for node in snapshot.nodes)
    nodes_left = math.inf if snapshot.max_workers is None else snapshot.max_workers - len(snapshot.nodes)
    budget = math.inf if snapshot.max_hourly_cost is None else snapshot.max_hourly_cost
    budget = max(0, budget - sum(node.price for node in snapshot.nodes))
    best = [([math.inf] * len(priorities), math.inf)]

    def place(at, homes, new, short, price):
        if (short, round(price, 9)) >= best[0]:
            return
        if at == len(bundles):
            best[0] = short, round(price, 9)
            return
        shape = bundles[at].shape
        for index, (room, labels, held) in enumerate(homes):
            if (room, labels, held) not in homes[:index] and fits([*held, shape], room, labels):
                place(at + 1, [*homes[:index], (room, labels, [*held, shape]), *homes[index + 1 :]], new, short, price)
        for offer in snapshot.types if len(new) < nodes_left else ():
            kind = offer.type
            is_allowed = kind.max_workers is None or there[kind.name] + new.count(kind.name) < kind.max_workers
            if is_allowed and price + offer.price <= budget + 1e-9 and fits([shape], kind.resources, kind.node_labels):
                home = kind.resources, kind.node_labels, [shape]
                place(at + 1, [*homes, home], [*new, kind.name], short, price + offer.price)
        dropped = [
            count + (priority == bundles[at].priority) for priority, count in zip(priorities, short, strict=True)
        ]
        place(at + 1, homes, new, dropped, price)

    place(0, [(node.free, node.labels, []) for node in snapshot.nodes], [], [0] * len(priorities), 0.0)
    return best[0]
