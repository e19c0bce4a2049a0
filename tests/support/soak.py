"""Endless churn on one loop, and measures of what it keeps."""

import gc
import random
from types import FunctionType, ModuleType

from autoscaler.control.ledger import Ledger
from tests.support.chaos import SHAPES
from tests.support.world import World, types


class Soak:
    def __init__(self, ledger_path, interval):
        self.random, self.launched, self._path = random.Random(1), 0, ledger_path
        self.world = World(types("s", "l", "g1", "g4"), ledger=Ledger(ledger_path), interval=interval, idle_timeout=60)
        self.world.cloud.fault = self._sometimes_fail
        # Only the size of the file is of interest, and a month of waiting for the disk is slow.
        self.world.ledger._db.execute("PRAGMA synchronous = OFF")

    def _sometimes_fail(self, call, moment):
        if self.random.random() < 0.02:
            raise TimeoutError(self.random.random())

    def _churn(self):
        rng, world = self.random, self.world
        if rng.random() < 0.4:
            world.submit(rng.randint(1, 4), rng.choice((30, 200)), **rng.choice(SHAPES))
        if rng.random() < 0.05:
            world.request(1, f"job-{rng.random()}", ttl=120, **rng.choice(SHAPES))
        if rng.random() < 0.02 and world.cloud.alive():
            world.cloud.reclaim(rng.choice(world.cloud.alive()).id)

    def run_days(self, days):
        """Ends on a quiet stretch, so that two measurements compare like with like."""
        world = self.world
        world.run_for(days * 86400 - 7200, each=self._churn)
        world.run_for(7200)
        self.launched += len(world.cloud.launched)
        for history in (world.cloud.launched, world.cloud.orders, world.cloud.terminated, world.engine.drain_calls):
            history.clear()

    def objects(self):
        """All that can be reached from the loop, short of the fakes and of code."""
        world = self.world
        seen, frontier = {id(each) for each in (self, world, world.cloud, world.engine)}, [world.loop]
        while frontier:
            found = {id(each): each for each in gc.get_referents(*frontier) if id(each) not in seen}
            frontier = [each for each in found.values() if not isinstance(each, type | ModuleType | FunctionType)]
            seen.update(map(id, frontier))
        return len(seen)

    def ledger_bytes(self):
        self.world.ledger._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return self._path.stat().st_size
