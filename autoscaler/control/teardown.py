"""Ends a cluster's instances, busy or not, and waits until the provider shows none."""

import math
import time
import uuid
from collections.abc import Callable, Collection

from autoscaler.control.journal import log
from autoscaler.control.ledger import Change, Ledger, Table
from autoscaler.control.ports.provider import Lease, Phase, Provider
from autoscaler.control.records import ORDER_LIFETIME, Event, Node, OpenOrder, Reason
from autoscaler.control.snapshot import LISTINGS_TO_CONFIRM
from autoscaler.model.errors import AutoscalerError, describe_error
from autoscaler.model.lifecycle import State
from autoscaler.model.values import format_duration, plural

_POLL_EVERY, _CONFIRM_EVERY = 0.5, 0.1
_CONFIRM_DOUBT_EVERY = 5.0  # a listing that lacks a node which nothing has ended may be wrong, and stay so for seconds
_REVOKE_ATTEMPTS = 10


def terminate_all(
    provider: Provider,
    ledger: Ledger,
    now: Callable[[], float],
    owners: Collection[str] | None = None,
    sleep: Callable[[float], None] = time.sleep,
    name: str | None = None,
) -> list[str]:
    """Returns the ids that were ended. `owners` spares other loops' instances, and `name` other providers' records."""
    started = now()
    nodes = ledger.read("nodes", lambda key, row: Node.restore(key, row, started))
    orders = ledger.read("launches", lambda _, row: OpenOrder.restore(row, started))
    if name is not None:
        nodes = {key: node for key, node in nodes.items() if node.provider == name}
        orders = {token: each for token, each in orders.items() if each.provider == name}
    # What was bought a moment ago may not be listed yet, and would run on with nobody left to end it.
    awaited = {
        key: min(started, node.created_at) for key, node in nodes.items() if node.state in (State.BOOTING, State.READY)
    }
    awaited |= {token: min(started, each.created_at + ORDER_LIFETIME) for token, each in orders.items()}
    in_doubt = {key for key, node in nodes.items() if node.state not in (State.REQUESTED, State.TERMINATING)}
    deadline, pause, failing_since = now() + provider.listing_lag + 120, _POLL_EVERY, math.inf
    ended: dict[str, str] = {}  # the type of each
    empty_listings = 0
    while True:
        problem = ""
        try:
            listed = [each for each in provider.list() if owners is None or each.owner in owners]
            for each in listed:
                awaited.pop(each.id, None)
                awaited.pop(each.token, None)
            awaited = {key: at for key, at in awaited.items() if now() < at + provider.listing_lag}
            alive = {each.id: each.type_name for each in listed if each.phase not in (Phase.ENDING, Phase.ENDED)}
            in_doubt = (in_doubt - {each.id for each in listed}) | alive.keys()
            empty_listings = 0 if alive or awaited else empty_listings + 1
            if empty_listings == LISTINGS_TO_CONFIRM:
                break
            if empty_listings == 1 and in_doubt:
                which = f"{plural(len(in_doubt), 'node')} on record, such as {min(in_doubt)}"
                log.info("the provider does not list %s; looking again to be sure", which)
            if empty_listings:
                sleep(_CONFIRM_DOUBT_EVERY if in_doubt else _CONFIRM_EVERY)
                continue
            if awaited and pause == _POLL_EVERY:
                log.info("waiting up to %s for new instances to be listed", format_duration(provider.listing_lag))
            if alive:
                ended |= alive
                problem = f"instances still exist, such as {min(alive)} ({len(alive):,} in all)"
                provider.terminate(list(alive))
                in_doubt -= alive.keys()
            failing_since = math.inf
        except Exception as error:
            problem, failing_since = describe_error(error), min(failing_since, now())
        if now() >= min(deadline, failing_since + 20):
            raise AutoscalerError(f"not every instance could be terminated: {problem}")
        sleep(pause)
        pause = min(5.0, pause * 1.5)
    why = Reason.SHUTDOWN
    events = [
        Event(now(), "terminate", key, f"terminate {key} ({type_name}): the cluster was shut down", False, why)
        for key, type_name in ended.items()
    ]
    events += [
        Event(now(), "gone", key, node.describe_end(now()))
        for key, node in nodes.items()
        if node.state is not State.REQUESTED
    ]
    changes: list[Change] = [("nodes", key, None) for key in nodes]
    ledger.write([*changes, *(("launches", token, None) for token in orders)], events)
    return list(ended)


def revoke_lease(provider: Provider) -> bool:
    """Stops every running loop of the cluster, wherever it is. False if the provider keeps no lease.

    A launch that is already under way may still land. A loop that is started later takes the lease as usual.
    """
    for _ in range(_REVOKE_ATTEMPTS):
        old = provider.read_lease()
        if old is None:
            return False
        if provider.replace_lease(old, Lease(serial=old.serial + 1, epoch=uuid.uuid4().hex)):
            return True
    raise AutoscalerError("the cluster's lease keeps changing, so a loop may still be launching nodes")


def clear(ledger: Ledger, *tables: Table, now: Callable[[], float] = time.time) -> None:
    changes = [change for table in tables for change in _deleting(ledger, table)]
    names = [name for table, name, _ in changes if table == "requests"]
    ended = "was cleared, as the cluster was shut down"
    ledger.write(
        changes, [Event(now(), "request", name, f"request {name} {ended}", False, Reason.SHUTDOWN) for name in names]
    )


def _deleting(ledger: Ledger, table: Table) -> list[Change]:
    return [(table, key, None) for key in ledger.read(table, lambda *_: None)]
