"""From a question to advice: search on the earlier part of the trace, then check the result on the rest."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from enum import StrEnum

from autoscaler.advise.changes import NONE, Change, Changes, Lever, in_order, values_of
from autoscaler.advise.parts import Part
from autoscaler.advise.pool import Pool
from autoscaler.advise.question import Prepared, Question, prepared
from autoscaler.advise.rewriting import Rewritten
from autoscaler.advise.search import Search
from autoscaler.advise.trial import Result
from autoscaler.model.errors import AutoscalerError
from autoscaler.model.values import plural

LEAST_SAVING = 0.01
_SAME_WAIT_S, _SAME_WAIT_SHARE = 1.0, 0.05
_MOST_KEPT_FOR_CHECKS = 0.5  # of the time that is left once the present config has been replayed


class Verdict(StrEnum):
    CHEAPER = "cheaper"
    FASTER = "faster"  # the present config waits too long, and this one does not, for no less money
    NOTHING_CHEAPER = "nothing-cheaper"
    DOES_NOT_HOLD = "does-not-hold"
    WAIT_NOT_MET = "wait-not-met"
    OUT_OF_TIME = "out-of-time"


@dataclass(frozen=True)
class Step:
    changes: tuple[Change, ...]
    saving: float  # beside the steps before it
    result: Result


@dataclass
class Advice:
    question: Question
    prepared: Prepared
    present: Mapping[Part, Result]
    verdict: Verdict = Verdict.NOTHING_CHEAPER
    changes: Changes = NONE  # those that are advised, or that did not hold
    changed: Mapping[Part, Result] = field(default_factory=dict)
    rewritten: Rewritten | None = None  # only if it is advised
    steps: list[Step] = field(default_factory=list)
    tried: list[Result] = field(default_factory=list)  # on the part for choosing
    refusals: list[str] = field(default_factory=list)  # why some edits made no valid config
    doing_less: int = 0  # cheaper configs in the search that left tasks unfinished, or served requests later
    passed_over: int = 0  # cheaper configs that failed the check
    is_complete: bool = False  # the search ran out of things to try, and not of time

    @property
    def chosen_on(self) -> Part:
        return Part.CHOOSING if Part.CHOOSING in self.present else Part.WHOLE

    @property
    def reported_on(self) -> Part:
        return Part.HELD_OUT if Part.HELD_OUT in self.present else Part.WHOLE

    def longest_wait(self, part: Part) -> float:
        if self.question.wait is not None:
            return self.question.wait
        # The search goes right up to the present wait, so on other work chance alone would often put it over.
        wait = self.present[part].wait
        return wait if part is self.chosen_on else wait + max(_SAME_WAIT_S, wait * _SAME_WAIT_SHARE)

    def saving(self, part: Part, result: Result) -> float:
        """As a share of the present bill."""
        return 1 - result.bill / self.present[part].bill if self.present[part].bill else 0.0

    @property
    def present_meets_wait(self) -> bool:
        return self.present[Part.WHOLE].wait <= self.longest_wait(Part.WHOLE)

    def fault(self, part: Part, result: Result) -> str:
        """Why a config with this result is no advice, if so."""
        if not result.does_the_work_of(self.present[part]):
            return "it leaves tasks unfinished, runs them past a wall time, or serves requests later"
        if result.wait > self.longest_wait(part):
            return "it waits too long"
        if self.present_meets_wait and self.saving(part, result) < LEAST_SAVING:
            return f"it saves less than {LEAST_SAVING:.0%}"
        return ""


def advise(question: Question, deadline: float, jobs: int, on_progress: Callable[[str], None]) -> Advice:
    """`deadline` is by time.monotonic. `on_progress` is called often, with what is being done."""
    ready, doing = prepared(question), "the present config comes first"
    with closing(Pool(ready.study, jobs, lambda done: on_progress(f"{plural(done, 'replay')} done; {doing}"))) as pool:
        trials = [(NONE, part) for part in reversed(list(ready.study.parts))]
        pool.run(trials, deadline)
        present = {part: result for part in ready.study.parts if (result := pool.results.get((NONE, part)))}
        if len(present) < len(trials):
            raise AutoscalerError("the time ran out while the present config was replayed; give a longer --budget")
        advice = Advice(question, ready, present)
        if not present[Part.WHOLE].outcome.tasks_finished:
            cause = present[Part.WHOLE].outcome.unfinished[0].reason
            raise AutoscalerError(f"no task finishes with the present config, so its bill says nothing: {cause}")
        search = Search(pool, ready.moves, advice.chosen_on, advice.longest_wait(advice.chosen_on))
        most_kept = (deadline - time.monotonic()) * _MOST_KEPT_FOR_CHECKS

        def end_of_search() -> float:
            nonlocal doing
            best = search.best()
            result = search.tried[best or NONE]
            doing = f"best bill so far {-advice.saving(advice.chosen_on, result):+.1%}" if best else "searching"
            return deadline - min(most_kept, _time_for_checks(advice, result, len(best or NONE), jobs))

        search.run(end_of_search)
        advice.tried, advice.is_complete = list(search.tried.values()), search.is_complete
        advice.doing_less = search.count_doing_less()
        advice.refusals, doing = list(pool.refusals), "checking the best config"
        _check(advice, search, pool, deadline)
        if advice.rewritten:
            advice.steps = _steps(advice, pool, deadline)
    return advice


def _time_for_checks(advice: Advice, best: Result, changes: int, jobs: int) -> float:
    """Two configs on the whole trace, and the changes on the held-out part, with some time to spare."""
    tasks = {part: len(work.workload.tasks) for part, work in advice.prepared.study.parts.items()}
    replays = {part: best.seconds * count / tasks[advice.chosen_on] for part, count in tasks.items()}
    # While there is nothing to check, the time is better spent on the search.
    configs = 2 if changes else 1
    return 1.25 * (configs * replays[Part.WHOLE] + replays[advice.reported_on] * (configs + min(changes, 8)) / jobs)


def _check(advice: Advice, search: Search, pool: Pool, deadline: float) -> None:
    """Takes the first finalist that holds on every part. Their order was fixed before any saw the held-out part."""
    tried, part = search.tried, advice.chosen_on
    finalists = [changes for changes in search.finalists() if not advice.fault(part, tried[changes])]
    if len(pool.results) == len(advice.present) and not search.is_complete:
        advice.verdict = Verdict.OUT_OF_TIME
    elif not advice.present_meets_wait:
        advice.verdict = Verdict.WAIT_NOT_MET
    for number, changes in enumerate(finalists):
        pool.run([(changes, each) for each in reversed(list(advice.present))], deadline)
        results = {each: result for each in advice.present if (result := pool.results.get((changes, each)))}
        if len(results) < len(advice.present):
            advice.verdict = advice.verdict if number else Verdict.OUT_OF_TIME
            return
        holds = not any(advice.fault(*each) for each in results.items())
        if holds or not number:
            advice.verdict, advice.changes, advice.changed = Verdict.DOES_NOT_HOLD, changes, results
        if holds:
            saves = all(advice.saving(each, results[each]) >= LEAST_SAVING for each in (advice.reported_on, Part.WHOLE))
            advice.verdict, advice.passed_over = Verdict.CHEAPER if saves else Verdict.FASTER, number
            advice.rewritten = advice.prepared.study.rewriter.rewritten(changes)
            return


def _steps(advice: Advice, pool: Pool, deadline: float) -> list[Step]:
    """The changes one after another, so that their savings add up. Where time runs out, several make one step."""
    ordered, part = _in_order_of_steps(advice), advice.reported_on
    levers = [each.lever for each in ordered]
    # Those at which a lever's changes end come first.
    counts = sorted(range(1, len(ordered)), key=lambda count: levers[count - 1] is levers[count])
    pool.run([(frozenset(ordered[:count]), part) for count in counts], deadline)
    steps, done, before = [], 0, advice.present[part]
    for count in range(1, len(ordered) + 1):
        result = pool.results.get((frozenset(ordered[:count]), part))
        if result and result.does_the_work_of(advice.present[part]):
            steps.append(Step(tuple(ordered[done:count]), before.bill - result.bill, result))
            done, before = count, result
    return steps


def _in_order_of_steps(advice: Advice) -> list[Change]:
    """Idle nodes come before types, since an added type saves nothing while an idle node takes its work."""
    rank = {name: number for number, name in enumerate(advice.changed[advice.chosen_on].outcome.types)}
    added = values_of(advice.changes, Lever.ADD)

    def place(change: Change) -> tuple[bool, int, int]:
        is_about_idling = change.lever in (Lever.IDLE_TIMEOUT, Lever.MINIMUM, Lever.HEADROOM)
        is_early = is_about_idling and change.subject not in added
        return not is_early, list(Lever).index(change.lever), rank.get(str(change.subject), -1)

    return sorted(in_order(advice.changes), key=place)
