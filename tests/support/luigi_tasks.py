"""Plain Luigi tasks for real workers. Each leaves a file as it starts, and runs until it is let go."""

import os
import time
from pathlib import Path

import luigi


class Held(luigi.Task):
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
        while not any(Path(self.folder, f"{name}.go").exists() for name in (self.name, "all")):
            time.sleep(0.05)
        Path(self.output().path).touch()
