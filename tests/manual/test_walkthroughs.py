"""The first clusters in docs/start work as written. tests/boot/test_up.py follows the page for AWS."""

import pytest

from tests.support.queues import private_queue, queued
from tests.support.walkthrough import Reader, first_missing

SHOWN = ("2026-01-02 03:04:05  launch 2 x small ...", "...", "drain local-8534beec-1  (small): idle for 10s")
LAUNCH, DRAIN = "2027-11-12 13:14:15 launch 2 x small at $0.10/h\n", "drain local-0a1b2c3d-0 (small): idle for 11s\n"


@pytest.mark.parametrize(
    ("output", "missing"),
    [
        (f"more\n{LAUNCH}more\n{DRAIN}", None),
        (LAUNCH.replace("2 x", "3 x") + DRAIN, SHOWN[0]),
        (LAUNCH + DRAIN.replace("11s", "11s or so"), SHOWN[2]),
        (DRAIN + LAUNCH, SHOWN[2]),
    ],
)
def test_only_times_and_ids_may_differ_from_what_a_page_shows(output, missing):
    assert first_missing(SHOWN, output) == missing


def follow(page, folder):
    pytest.importorskip("distributed", reason="needs dask")
    with Reader(folder) as reader:
        *_, (last, _) = reader.follow(page)
        assert last.startswith("autoscaler down")
        assert [loop.wait(60) for loop in reader.left_running] == [0]


@pytest.mark.engine
def test_on_a_laptop(tmp_path):
    follow("start/laptop.md", tmp_path)


@pytest.mark.engine
def test_on_slurm(tmp_path):
    with private_queue("slurm", hosts=2):
        follow("start/slurm.md", tmp_path)
        assert queued("slurm") == []


def test_the_example_of_a_plan(tmp_path):
    ((line, _),) = Reader(tmp_path).follow("how-it-works/scaling-up.md")
    assert line.startswith("autoscaler plan")
