import pytest

from autoscaler.model.errors import BadInput
from autoscaler.sim.trace import read_trace
from tests.support.world import shape

TASKS = [(0, 90.5, shape(CPU=0.5, memory="2GiB")), (3600, 5400, shape(CPU=4, memory="1.5GiB", GPU=1))]


def read(tmp_path, text, names=()):
    (tmp_path / "t.csv").write_text(text)
    return read_trace(tmp_path / "t.csv", names)


@pytest.mark.parametrize(
    "text",
    [
        "submit_s,duration_s,CPU,memory,GPU\n0,90.5,0.5,2GiB,0\n3600,5400,4,1536MiB,1\n",
        "May\n\nGpu;Submit_S;DURATION_S;cpu;Memory\n1;3.600;5.400;4;1,5 GiB\n;;;;\n;0;90,5;0,5;2 GiB",
        "id,submit_s,duration_s,cpus,memory (GiB),gpus\n1,1717164000,0:01:30.5,.5,2\n2,1717167600,1h30m,4,1.5,1",
        *(
            f"submit_s;duration_s;CPU;memory_mib;GPU\n{second};5400;4;1536;1\n{first};90.5;0.5;2048;0"
            for first, second in [
                ("2024-05-31 23:30:00", "2024-06-01 00:30:00"),
                ("2024-05-31T12:00:00Z", "2024-05-31T15:00:00+02:00"),
                ("5/31/2024 11:30 PM", "6/1/2024 12:30 AM"),
                ("31/05/24 23:30", "01/06/24 0:30"),
                ("01.02.2024 23:30", "02.02.2024 00:30"),
                ("01/02/2024 8:00", "01/02/2024 9:00"),
                ("0:00:00", "1:00:00"),
            ]
        ),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, text):
    assert [(task.submit_s, task.duration_s, task.shape) for task in read(tmp_path, text).tasks] == TASKS


def test_the_order_of_rows_changes_nothing_even_among_ties(tmp_path):
    rows = ["0,5,1", "0,5,2", "0,9,1"]
    forward, backward = (read(tmp_path, "\n".join(["submit_s,duration_s,CPU", *each])) for each in (rows, rows[::-1]))
    assert [(t.duration_s, t.shape) for t in forward.tasks] == [(t.duration_s, t.shape) for t in backward.tasks]


def test_other_columns_are_resources_or_options_or_ignored_with_a_warning(tmp_path):
    text = "submit_s,duration_s,tpu,licence,owner,count,priority,Movable\n0,5,1,2,ann,2,-1,yes"
    workload = read(tmp_path, text, ["TPU", "licence"])
    assert [(t.shape, t.priority, t.movable) for t in workload.tasks] == [(shape(TPU=1, licence=2), -1, True)] * 2
    assert "columns ignored: 'owner'" in workload.notes


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,5,1,1GiB\n\n0,-5,1,1GiB", ":4: duration_s: .*not below 0"),
        ("0,,1,1GiB", ":2: duration_s: expected a duration"),
        ("soon,5,1,1GiB", ":2: submit_s: expected seconds"),
        ("0,5,nan,1GiB", ":2: CPU: expected a number"),
        ("0,5,1,16", ":2: memory: without a unit, 16 means 16 bytes"),
        ("0,5,,", ":2: has no amount of any resource"),
        ("01/02/2024,5,1,\n02/02/2024,5,1,", ":2: submit_s: .* could have the day or the month first"),
        ("2024-05-31,5,1,\n60,5,1,", ":3: submit_s: expected a time like"),
        ("2024-02-31,5,1,", ":2: submit_s: expected a time like"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_and_cause(tmp_path, rows, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, "submit_s,duration_s,CPU,memory\n" + rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("submit_s,CPU\n0,1", ":1: the header has no column duration_s"),
        ("submit_s,duration_s\n0,1", ":1: expected 1 to 200 columns of resources"),
        ("submit_s,duration_s,CPU,cpu\n0,1,1,1", ":1: there are two columns for CPU"),
        ("submit_s,duration_s,CPU,licence\n0,1,1,1\n0,1,1,x", ":3: licence: expected a number"),
        ("submit_s,duration_s,CPU,count\n0,1,1,999999999", ":2: is over the limit of 2,000,000 tasks"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text)
