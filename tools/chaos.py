"""Runs the loop under seeded faults and crashes, and prints each seed that breaks an invariant.

usage: python -m tools.chaos [--seeds 10000] [--first 0]      or, to see one run's decisions: --replay SEED
"""

import argparse
import logging
import sys
import time
from multiprocessing import Pool

from tests.support.chaos import Chaos, Violation


def failure_of(seed: int) -> str | None:
    try:
        Chaos(seed).run()
    except (Violation, Exception) as error:
        return f"seed {seed}: {error!r}; replay it with: python -m tools.chaos --replay {seed}"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--replay", type=int, metavar="SEED")
    arguments = parser.parse_args()
    if arguments.replay is not None:
        handler = logging.StreamHandler(sys.stdout)
        handler.setFormatter(logging.Formatter("t={event.at:<7.0f} {message}", style="{"))
        logging.basicConfig(level=logging.INFO, handlers=[handler])
        Chaos(arguments.replay).run()
        return 0
    started, failures = time.monotonic(), 0
    with Pool(arguments.jobs, initializer=logging.disable) as pool:
        seeds = range(arguments.first, arguments.first + arguments.seeds)
        for failure in filter(None, pool.imap(failure_of, seeds, chunksize=10)):
            failures += 1
            print(failure, flush=True)
    print(f"{arguments.seeds - failures} passed, {failures} failed, in {time.monotonic() - started:.0f} s")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
