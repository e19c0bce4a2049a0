"""`idle_timeout: auto`: keeps the cheap nodes that are likely to be used again, and drops the dear ones."""

from autoscaler.control.context import Context
from autoscaler.control.thrift.history import History
from autoscaler.model.lifecycle import State
from autoscaler.planner.snapshot import Snapshot

RECENTLY = 2 * 3600.0
WARM_SHARE = 0.15  # of what the busy nodes cost: the most that is spent on idle nodes that are kept long
# In boot times, since a boot is what an idle node saves. Each with its longest time in seconds.
COLD, USUAL, WARM = (2, 600.0), (5, 900.0), (30, 3600.0)
_USES_THAT_MAKE_A_HABIT = 3


def set_idle_timeouts(context: Context, history: History, snapshot: Snapshot) -> None:
    idle = [view for view in snapshot.nodes if not view.busy and view.state is State.READY and view.owned]
    if not idle:
        return
    allowance = WARM_SHARE * sum(view.price for view in snapshot.nodes if view.busy)
    for view in sorted(idle, key=lambda view: (view.price, view.idle_s)):
        if view.leaving or history.usual_price(view.type_name) is None:
            continue
        idle_since = context.timers.now - view.idle_s
        if history.is_oversized(view.type_name, idle_since):
            view.idle_timeout = 0.0
            continue
        uses = history.uses(view.type_name, since=idle_since - RECENTLY)
        if uses and view.price <= allowance:
            allowance -= view.price
            boots, longest = WARM
        else:
            boots, longest = USUAL if uses >= _USES_THAT_MAKE_A_HABIT else COLD
        view.idle_timeout = min(longest, round(boots * history.boot_time(view.type_name)))
