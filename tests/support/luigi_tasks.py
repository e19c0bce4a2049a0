"""Plain Luigi tasks for real workers. Each notes its runs in its folder."""

import datetime
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import luigi
from luigi.parameter import ParameterVisibility


class Held(luigi.Task):
    """Leaves a file as it starts, and runs until it is let go."""

    folder = luigi.Parameter()
    name = luigi.Parameter()
    needs = luigi.DictParameter(default={})
    rank = luigi.IntParameter(default=0)
    after = luigi.ListParameter(default=())

    @property
    def resources(self):
        return dict(self.needs)

    @property
    def priority(self):
        return self.rank

    def requires(self):
        return [Held(**parameters) for parameters in self.after]

    def output(self):
        return luigi.LocalTarget(Path(self.folder, f"{self.name}.done"))

    def run(self):
        Path(self.folder, f"{self.name}.started").write_text(str(os.getppid()))
        with Path(self.folder, "runs").open("a") as runs:
            print(self.name, file=runs)
        while not any(Path(self.folder, f"{name}.go").exists() for name in (self.name, "all")):
            time.sleep(0.05)
        Path(self.output().path).touch()


class Case(luigi.Task):
    """Writes its output unless `act` prevents that."""

    folder = luigi.Parameter()

    def output(self):
        return luigi.LocalTarget(Path(self.folder, f"{self.task_id}.out"))

    def run(self):
        with Path(self.folder, "runs").open("a") as runs:
            print(self.describe(), file=runs)
        yield from self.act() or ()
        Path(self.output().path).touch()

    def describe(self):
        return self.task_family

    def act(self):
        pass


class Input(luigi.ExternalTask):
    folder = luigi.Parameter()

    def output(self):
        return luigi.LocalTarget(Path(self.folder, "input"))


class Present(Case):
    def complete(self):
        return True


class Good(Case):
    def requires(self):
        return self.clone(Present)


class Failing(Case):
    def act(self):
        raise ValueError("the disk is full")


class Flaky(Case):
    def act(self):
        if Path(self.folder, "runs").read_text().count("Flaky") < 2:
            raise ValueError("not yet")


class Unschedulable(Case):
    def requires(self):
        raise ValueError("no requirements")


class Locking(Case):
    resources = {"db": 99}


class Needs(Case):
    """One task or several, by their names, as `requires` or as what it yields."""

    static = luigi.Parameter(default="")
    dynamic = luigi.Parameter(default="")

    def requires(self):
        return [self.clone(globals()[name]) for name in self.static.split()]

    def act(self):
        yield [self.clone(globals()[name]) for name in self.dynamic.split()]


class Values(Case):
    rate = luigi.FloatParameter(default=1)
    label = luigi.Parameter(default=None)
    table = luigi.DictParameter(default={})
    day = luigi.DateParameter(default=datetime.date(2026, 1, 5))

    def describe(self):
        return repr((self.rate, self.label, dict(self.table)))


class UsesValues(Case):
    def requires(self):
        return [self.clone(Values), self.clone(Values, rate=2, label=7, table={1: "one"})]

    def act(self):
        yield self.clone(Values, rate=3, label=8)


class Secret(Case):
    name = luigi.Parameter(default="")
    password = luigi.Parameter(default="default", visibility=ParameterVisibility.PRIVATE)

    def describe(self):
        return self.password


class Configured(Secret):
    pass


class Day(Case):
    day = luigi.IntParameter(batch_method=max)

    def describe(self):
        return f"day {self.day}"

    def complete(self):
        return Path(self.folder, "runs").exists()


class Days(Case):
    def requires(self):
        return [self.clone(Day, day=day) for day in range(3)]


class Harmful(Case):
    how = luigi.Parameter()

    @property
    def worker_timeout(self):
        return {"timeout": 0.2, "bad timeout": "soon"}.get(self.how)

    def act(self):
        match self.how:
            case "exit":
                os._exit(0)
            case "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            case "kill group":
                subprocess.run("kill 0", shell=True)
            case "interrupt":
                raise KeyboardInterrupt
            case "timeout":
                time.sleep(600)
            case "bad dependency" | "exiting dependency" | "bad priority":
                yield self.clone(BadDependency)

    def on_success(self):
        return lambda: "neither JSON nor pickle can hold this"


class BadDependency(Case):
    how = luigi.Parameter()
    priority = "high"

    def requires(self):
        if self.how == "exiting dependency":
            sys.exit(3)
        return luigi.LocalTarget("not a task") if self.how == "bad dependency" else []
