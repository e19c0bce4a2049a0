"""Changes the deciding and acting code in one place at a time, and prints each change (mutant) that no test catches.

usage: python -m tools.mutate [--sample 200] [--seed 0] [--seconds 60] [--results FILE] [--only PATTERN...]

The code is imported once, and changed only in the memory of a forked process. A first run notes the tests in which each
mutant would alter a value. Only those are run against it, the likeliest and quickest first, until one fails.

A failure is a catch only if that test then passes with no change, and fails again by itself with the change. So is a
loop that never ends, which is judged by CPU time. A test that merely waits too long is no catch.
"""

import argparse
import gc
import hashlib
import inspect
import json
import os
import random
import signal
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tools.mutants import ROOT, Mutant, Source

TARGETS = ["decide/**/*.py", "state/*.py", "act.py", "teardown.py"]
TESTS = ["tests/control", "tests/api/test_explain.py", "tests/api/test_operating.py", "tests/sim/test_replay.py"]
_LEFT_OUT = "not test_a_broken_loop_is_caught and not test_soak"  # the first is mutated already, the second is slow
_LONGEST_WAIT = 30


def forked(work: Callable[[], Iterator]) -> list:
    """What `work` yields in a child process, up to its end or its death."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            with open(writing, "w") as pipe:
                for each in work():
                    print(json.dumps(each), file=pipe, flush=True)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        results = [json.loads(line) for line in pipe]
    os.waitpid(child, 0)
    return results


class Run:
    """A pytest plug-in that takes the place of pytest's own loop over the tests."""

    def __init__(self, options: argparse.Namespace, sources: list[Source], sample: list[Mutant], kept: dict) -> None:
        self.options, self.sources, self.sample, self.kept = options, sources, sample, kept
        self.notes, self.caught, self.passed = kept["notes"], kept["caught"], kept["passed"]
        self.tests: dict[str, pytest.Item] = {}
        self.outcome = ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call):
        if call.excinfo:
            self.outcome, call.excinfo = self.outcome or "failed", None  # pytest is slow to describe a failure

    def pytest_runtestloop(self, session):
        if session.testsfailed:
            raise SystemExit("the tests cannot be collected")
        # A test that has been edited is a new test.
        self.tests = {f"{item.nodeid} {digest(inspect.getsource(item.function))}": item for item in session.items}
        Source.find_functions(self.sources)
        gc.freeze()
        self.notes.update(forked(self.take_notes))
        if unusable := [name for name in self.tests if name not in self.notes]:
            print("left out, as they fail with no change:", *unusable, sep="\n  ")
        self.report()
        return True

    def run(self, name: str, most_cpu: float) -> str:
        """Returns "passed", "failed" or "waited"."""

        def interrupt(number, _):
            self.outcome = self.outcome or ("failed" if number == signal.SIGPROF else "waited")
            pytest.fail("interrupted")

        self.outcome, item = "", self.tests[name]
        for timer, number, seconds in (
            (signal.ITIMER_PROF, signal.SIGPROF, most_cpu),
            (signal.ITIMER_REAL, signal.SIGALRM, _LONGEST_WAIT + most_cpu),
        ):
            signal.signal(number, interrupt)
            signal.setitimer(timer, seconds, 1)
        pytest.CallInfo.from_call(lambda: item.ihook.pytest_runtest_protocol(item=item, nextitem=None), "call")
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.setitimer(signal.ITIMER_REAL, 0)
        return self.outcome or "passed"

    def take_notes(self) -> Iterator:
        altered: set[str] = set()
        for source in self.sources:
            source.install_probes(altered)
        for name in [name for name in self.tests if name not in self.notes]:
            altered.clear()
            started = time.process_time()
            if self.run(name, most_cpu=60) == "passed":
                yield name, {"cpu": time.process_time() - started, "alters": sorted(altered)}

    def outcomes(self, mutant: Mutant | None, names: list[str]) -> dict[str, str]:
        def work():
            if mutant:
                mutant.install()
            for name in names:
                yield name, (outcome := self.run(name, most_cpu=2 + 10 * self.notes[name]["cpu"]))
                if outcome != "passed" or time.process_time() > self.options.seconds:
                    return

        return dict(forked(work))

    def try_to_catch(self, mutant: Mutant, names: list[str]) -> None:
        passed = self.passed.setdefault(mutant.key, [])
        while names := [name for name in names if name not in passed]:
            outcomes = self.outcomes(mutant, names)
            passed += [name for name, outcome in outcomes.items() if outcome == "passed"]
            name = next((name for name, outcome in outcomes.items() if outcome != "passed"), None)
            if name is None:
                return
            is_sound = outcomes[name] == "failed" and self.outcomes(None, [name]) == {name: "passed"}
            if is_sound and self.outcomes(mutant, [name]) == {name: "failed"}:
                self.caught[mutant.key] = name
                del self.passed[mutant.key]
                return
            names.remove(name)

    def report(self) -> None:
        altering = defaultdict(list)
        for name in self.tests.keys() & self.notes.keys():
            for key in self.notes[name]["alters"]:
                altering[key].append(name)
        # A test is likely to be about a function if it takes its rare branches, or has caught a mutant there.
        likelihood: Counter = Counter()

        def credit(key: str, name: str, weight: float) -> None:
            path, function, _ = key.split(":", 2)
            likelihood[name, path] += weight / 10
            likelihood[name, path, function] += weight

        def promise(key: str, name: str) -> float:
            path, function, _ = key.split(":", 2)
            return (0.02 + likelihood[name, path] + likelihood[name, path, function]) / (0.02 + self.notes[name]["cpu"])

        for key, names in altering.items():
            for name in names:
                credit(key, name, 1 / len(names) + (self.caught.get(key) == name))
        caught = cut_short = 0
        for mutant in self.sample:
            key, names = mutant.key, altering[mutant.key]
            if self.caught.get(key) not in self.tests:
                self.caught.pop(key, None)
                self.try_to_catch(mutant, sorted(names, key=lambda name: (-promise(key, name), name)))
                if key in self.caught:
                    credit(key, self.caught[key], 1)
            if key in self.caught:
                caught += 1
            else:
                tried = len(set(names).intersection(self.passed[key]))
                cut_short += tried < len(names)
                print(f"missed by {tried} of {len(names)} tests: {mutant}", flush=True)
        print(f"{caught} of {len(self.sample)} caught; {cut_short} of the others were not run against all their tests")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sample", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60, help="of CPU for one mutant, after which it is missed")
    parser.add_argument("--results", type=Path, help="a file; while the code is the same, no work in it is done again")
    parser.add_argument("--only", nargs="+", default=TARGETS, help="patterns of files in autoscaler/control")
    parser.add_argument("--tests", nargs="+", default=TESTS)
    options = parser.parse_args()
    control = ROOT / "autoscaler/control"
    sources = [Source(path) for path in sorted({path for pattern in TARGETS for path in control.glob(pattern)})]
    chosen = {path for pattern in options.only for path in control.glob(pattern)}
    mutants = [mutant for source in sources if source.path in chosen for mutant in source.mutants]
    sample = set(random.Random(options.seed).sample(mutants, min(options.sample, len(mutants))))
    print(f"{len(sample):,} of {len(mutants):,} possible mutants")
    code = digest("".join(path.read_text() for path in sorted(control.rglob("*.py"))))
    kept = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    if kept.get("code") != code:
        kept = {"code": code, "notes": {}, "caught": {}, "passed": {}}
    os.chdir(ROOT)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    run = Run(options, sources, [mutant for mutant in mutants if mutant in sample], kept)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PYTEST_DEBUG_TEMPROOT"] = folder
        quiet = ["-s", "-p", "no:terminal", "-p", "no:cacheprovider", "-o", "addopts=", "--import-mode=importlib"]
        try:
            status = pytest.main([*quiet, "-m", "not engine", "-k", _LEFT_OUT, *options.tests], plugins=[run])
        finally:
            if options.results:
                options.results.write_text(json.dumps(kept))
    raise SystemExit(status)


if __name__ == "__main__":
    main()
