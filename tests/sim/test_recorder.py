import os
from dataclasses import replace
from pathlib import Path

import pytest

from autoscaler.model.errors import BadInput
from autoscaler.sim.outcome import outcome_of
from autoscaler.sim.recorder import Recorder
from autoscaler.sim.trace import read_trace
from tests.sim.rig import prepared, simulated, task
from tests.support.world import World, shape

FORMAT_1 = Path(__file__).with_name("recording-format-1.jsonl")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "demand.jsonl"


def record(world, recorder, seconds):
    world.run_for(seconds, each=lambda: recorder.record(world.loop.view))


def spans(path):
    return [(each.submit_s, each.duration_s) for each in read_trace(path).tasks]


@pytest.mark.parametrize("tells_what_runs", [True, False])
def test_a_recording_replays_to_the_bill_of_the_run_that_made_it(path, tells_what_runs):
    original = prepared([task(0, 600, CPU=2), task(0, 900, CPU=2), task(200, 300, CPU=3), task(800, 50, CPU=1)])
    if not tells_what_runs:
        observe = original.engine.observe
        original.engine.observe = lambda: replace(
            seen := observe(), members=tuple(replace(member, running=()) for member in seen.members)
        )
    recorder = Recorder(path)
    original.run(lambda: recorder.record(original.loop.view), every_tick=True)
    recorder.close()
    assert spans(path) == [(0, 600), (0, 900), (200, 300), (800, 50)]
    assert simulated(read_trace(path)) == outcome_of(original)


def test_the_first_format_still_opens():
    workload = read_trace(FORMAT_1)
    (only,) = workload.tasks
    assert (only.submit_s, only.duration_s, only.priority, only.movable) == (0, 100, 3, True)
    assert str(only.shape) == "{CPU 4} where team=ml"
    assert [(at, [each.bundles for each in all_]) for at, all_ in workload.requests] == [
        (60, [((shape(CPU=1), 8),)]),
        (160, []),
    ]


@pytest.mark.parametrize(("pause", "expected"), [(0, [(0, 540)]), (5000, [(0, 240), (5305, 295)])])
def test_a_recording_goes_on_after_a_kill_in_the_middle_of_a_line(path, pause, expected):
    world, killed = World(), Recorder(path)
    world.submit(CPU=4)
    record(world, killed, 305)
    os.close(killed._file)
    path.write_text(path.read_text() + '{"at":12')
    world.clock.time += pause - 5
    world.restart()
    recorder = Recorder(path)
    record(world, recorder, 300)
    recorder.close()
    assert spans(path) == expected
    assert "cut off" in read_trace(path).warnings[0]


def test_a_silent_engine_ends_no_task(path):
    world, recorder = World(), Recorder(path)
    world.submit(CPU=4)
    world.engine.fault = lambda call, moment: 1 / (not 100 < world.clock.time < 200)
    record(world, recorder, 365)
    recorder.close()
    assert spans(path) == [(0, 300)]


def test_a_full_disk_is_logged_once_and_the_recording_resumes(path, monkeypatch, caplog):
    world, recorder = World(), Recorder(path)
    world.request(1, CPU=4)
    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "_append", lambda *_: os.write(-1, b""))
        record(world, recorder, 50)
    record(world, recorder, 50)
    recorder.close()
    assert caplog.text.count("cannot be written") == 1
    assert len(read_trace(path).requests) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("submit_s,duration_s,CPU\n", "is not a recording"),
        ('{"format": "autoscaler-recording", "version": 2}\n', "upgrade the autoscaler"),
    ],
)
def test_another_file_is_left_as_it_is(path, text, message):
    path.write_text(text)
    with pytest.raises(BadInput, match=message):
        Recorder(path)
    assert path.read_text() == text


def test_two_loops_do_not_share_a_recording(path):
    first = Recorder(path)
    with pytest.raises(BadInput, match="another loop"):
        Recorder(path)
    first.close()


@pytest.mark.parametrize("line", ["[1]", '{"at": "x"}', '{"at": 1, "pending": [{}], "running": [], "requests": []}'])
def test_a_wrong_line_is_refused_with_its_number(path, line):
    path.write_text(FORMAT_1.read_text() + line)
    with pytest.raises(BadInput, match=r"demand\.jsonl:5: "):
        read_trace(path)
