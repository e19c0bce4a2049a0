"""What the user asks, and from that the trials that may be run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autoscaler.advise.additions import Additions, Finder
from autoscaler.advise.changes import Lever
from autoscaler.advise.moves import Moves
from autoscaler.advise.parts import Part, Work, split
from autoscaler.advise.rewriting import Rewriter, types_in
from autoscaler.advise.shortlist import rankings
from autoscaler.advise.trial import Study
from autoscaler.advise.yaml_edit import data_of
from autoscaler.config.cluster import Config
from autoscaler.model.catalogue import Market
from autoscaler.model.demand import Shape
from autoscaler.model.errors import BadInput
from autoscaler.sim.gangs import with_gangs
from autoscaler.sim.placement import Placement, Room
from autoscaler.sim.workload import Workload

FREE_LEVERS = frozenset(Lever) - {Lever.SPOT, Lever.PREPAID}  # those that need no consent


@dataclass(frozen=True)
class Question:
    path: Path
    text: str
    present: Config  # with its types resolved
    work: Work
    placement: Placement = Placement.TIGHT
    wait: float | None = None  # the longest mean wait. None: the present config's, on each part of the trace.
    levers: frozenset[Lever] = FREE_LEVERS
    discount: float = 0.0  # on a prepaid node
    allowed: Sequence[str] = ()
    excluded: Sequence[str] = ()


@dataclass(frozen=True)
class Prepared:
    study: Study
    moves: Moves
    additions: Additions
    notes: list[str]
    left_out: int  # tasks that no present type holds


def prepared(question: Question) -> Prepared:
    present, notes = question.present, list[str]()
    runnable = _runnable(question)
    parts, left_out = split(runnable), len(question.work.workload.tasks) - len(runnable.workload.tasks)
    hours = {part: _hours(work, present) for part, work in parts.items()}
    requested = (shape for _, each in question.work.workload.requests for one in each for shape, _ in one.bundles)
    needed = {*hours[Part.WHOLE], *requested, *(each.shape for each in present.settings.headroom)}
    finder = Finder(question.path, question.text, present, needed, question.allowed, question.excluded)
    additions = finder.find(may_add=Lever.ADD in question.levers)
    notes += additions.notes
    stock = question.work.conditions.spot_stock
    # A type that a stock file leaves out never runs out, and would win for that reason alone.
    every = (*present.types, *additions.types)
    may_be_spot = stock.names_for(every).keys() if stock.changes else {kind.name for kind in every}
    addable = {
        each.name: each for each in additions.types if Market.SPOT not in each.markets or each.name in may_be_spot
    }
    editable = {kind.name for kind in present.types} & types_in(data_of(question.text)).keys()
    on_spot = additions.spot_prices.keys() & may_be_spot & {*editable, *addable}
    if Lever.SPOT in question.levers and not on_spot:
        notes.append(
            "No type was tried on spot. A type needs an entry of its own, a spot price (its `spot_price`, or a column"
            f" of the price table){' and rows in the stock file' * bool(stock.changes)}."
        )
    bought = [kind for kind in present.types if kind.max_workers != 0]
    on_spot_now = (kind for kind in bought if Market.SPOT in kind.markets and kind.spot_price is None)
    if unpriced := [kind.name for kind in on_spot_now if kind.offerings[0].price == kind.price]:
        notes.append(f"Spot is billed at the type's `price`, as no spot price is known for {', '.join(unpriced[:3])}.")
    if any(present.provider_type(kind) in ("slurm", "sge") for kind in bought):
        notes.append("The replay starts a batch queue's node after --boot, with no wait in the queue and no wall time.")
    ranked = rankings(hours.get(Part.CHOOSING, hours[Part.WHOLE]), bought, list(addable.values()))
    moves = Moves(present, editable, addable, ranked, on_spot, needed, question.levers, question.discount)
    rewriter = Rewriter(
        question.path, question.text, present, additions.entries, additions.spot_prices, question.discount
    )
    return Prepared(Study(rewriter, parts, question.placement), moves, additions, notes, left_out)


def _runnable(question: Question) -> Work:
    """Without the tasks that no present type holds, so that every bill is for the same work."""
    workload, types = question.work.workload, question.present.types
    rooms = [Room(kind) for kind in types if kind.max_workers != 0]
    placed = with_gangs(workload, types, question.work.conditions.split).tasks
    fits = {shape: any(room.could_hold(shape) for room in rooms) for shape in {task.shape for task in placed}}
    tasks = tuple(task for task, its in zip(workload.tasks, placed, strict=True) if fits[its.shape])
    if not tasks:
        cause = "no task of the trace fits a type of the config; `simulate` says why" if placed else "it has no tasks"
        raise BadInput(f"the trace gives nothing to go by: {cause}")
    return replace(question.work, workload=Workload(tasks, workload.requests))


def _hours(work: Work, config: Config) -> dict[Shape, float]:
    hours: dict[Shape, float] = defaultdict(float)
    for task in with_gangs(work.workload, config.types, work.conditions.split).tasks:
        hours[task.shape] += task.nodes * task.duration_s / 3600
    return hours
