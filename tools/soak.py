"""A simulated month of churn and faults, with the loop's memory and the ledger's size at the end of each few days.

usage: python -m tools.soak [--days 30]
"""

import argparse
import logging
import tempfile
from pathlib import Path

from tests.support.soak import Soak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--days", type=int, default=30)
    days = parser.parse_args().days
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder, "ledger.db"), interval=60)
        print("| day | nodes launched | objects that the loop holds | ledger, MiB |\n|---|---|---|---|")
        for day in range(1, days + 1):
            soak.run_days(1)
            if day % 5 == 0:
                print(f"| {day} | {soak.launched:,} | {soak.objects():,} | {soak.ledger_bytes() / 2**20:.2f} |")


if __name__ == "__main__":
    main()
