"""Restricts one task of a `dask.delayed` graph."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from dask.base import tokenize
from dask.delayed import Delayed, DelayedLeaf
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from autoscaler.model.amounts import parse_amount, plain_amount
from autoscaler.model.errors import BadInput, shown
from autoscaler.model.values import parse_name


def restrict(task: Any, resources: Mapping[str, float | str] | None = None, *, movable: bool = False) -> Any:
    """Returns the same `dask.delayed` task, restricted to workers that have `resources`.

    The tasks that it depends on still run anywhere. Use the returned task in the rest of the graph. `movable` marks it
    as safe to restart on another node.
    """
    if not isinstance(task, Delayed) or isinstance(task, DelayedLeaf):
        raise BadInput(f"expected the result of calling a dask.delayed function, got {shown(task)}")
    (below,) = task.__dask_layers__()
    inherited = task.dask.layers[below].annotations if isinstance(task.dask, HighLevelGraph) else None
    amounts = _amounts(resources) if resources else {}
    added = ({"resources": amounts} if resources else {}) | ({"movable": True} if movable else {})
    call = _checked(task.dask[task.key], amounts) if resources else task.dask[task.key]
    # Annotations belong to layers, and the task may share its own with others, so it is repeated in one on top.
    layer = MaterializedLayer({task.key: call}, annotations={**(inherited or {}), **added})
    name = f"restricted-{tokenize(task.key, below, added)}"
    graph = HighLevelGraph.from_collections(name, layer, [task])
    # Dask reads a key from whichever layer it meets first.
    own = {
        label: MaterializedLayer({task.key: call}, annotations=each.annotations)
        for label, each in graph.layers.items()
        if isinstance(each, MaterializedLayer) and len(each) == 1 and task.key in each
    }
    graph = HighLevelGraph({**graph.layers, **own}, graph.dependencies)
    return Delayed(task.key, graph, length=task._length, layer=name)


def _checked(call: Any, resources: dict[str, float]) -> Any:
    """Data frames drop annotations, and so do arrays when they are optimised, so the task checks for itself."""

    def restricted(_: None, result: Any) -> Any:
        return result

    is_tuple = isinstance(call, tuple) and bool(call) and callable(call[0])  # a task, as older versions write it
    function = call[0] if is_tuple else getattr(call, "func", None)
    if getattr(function, "__code__", None) is restricted.__code__:
        return _checked(call[2] if is_tuple else call.args[1], resources)
    # A worker awaits a coroutine only if it is the task's own function.
    if function is None or inspect.iscoroutinefunction(function) or not resources:
        return call
    if is_tuple:
        return restricted, (_make_check(resources),), call
    from dask.task_spec import Task

    return Task(call.key, restricted, Task(None, _make_check(resources)), call)


def _make_check(resources: dict[str, float]) -> Callable[[], None]:
    """Closures are pickled whole, so that neither the workers nor the scheduler need this package."""

    def restrict_on_scheduler(key: Any, address: str, dask_scheduler: Any) -> None:
        task = dask_scheduler.tasks.get(key)
        if task and task.processing_on and task.processing_on.address == address:
            # Only once it is off the worker, or the scheduler would take back resources that it never gave.
            further = dask_scheduler.transition(key, "released", "autoscaler-restrict")
            task.resource_restrictions = {**(task.resource_restrictions or {}), **resources}
            dask_scheduler.transitions(further, "autoscaler-restrict")

    def check() -> None:
        from distributed import Reschedule, get_worker
        from distributed.protocol.pickle import dumps
        from distributed.utils import sync

        try:
            worker = get_worker()
        except ValueError:
            return  # one of Dask's local schedulers
        key = worker.get_current_task()
        if resources.keys() <= (worker.state.tasks[key].resource_restrictions or {}).keys():
            return
        function, arguments = dumps(restrict_on_scheduler), dumps((key, worker.address))
        answer = sync(worker.loop, worker.scheduler.run_function, function=function, args=arguments)
        if answer["status"] != "OK":
            raise RuntimeError(f"Dask has dropped this task's restriction to {resources}: {answer['exception_text']}")
        raise Reschedule

    return check


def _amounts(resources: object) -> dict[str, float]:
    """Names stay as they are written, since Dask tells `gpu` from `GPU`."""
    if not isinstance(resources, Mapping):
        raise BadInput(f'expected resources such as {{"GPU": 1}}, got {shown(resources)}')
    amounts = {}
    for name, written in resources.items():
        try:
            if amount := parse_amount(parse_name(name), written):
                amounts[parse_name(name)] = plain_amount(amount)
        except BadInput as error:
            raise BadInput(f"resource {shown(name)}: {error}") from None
    return amounts
