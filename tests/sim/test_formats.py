"""The files in logs/ were written by the real Slurm and Grid Engine, for a few jobs of known sizes."""

import bz2
import gzip
import json
import lzma
from collections import Counter
from pathlib import Path

import pytest

from autoscaler.model.errors import BadInput
from autoscaler.sim.formats.columns import parse_mapping
from autoscaler.sim.trace import read_trace
from tests.support.world import shape

LOGS = Path(__file__).parent / "logs"
DECLARED = ("CPU", "memory", "GPU")
SWF = """; Version: 2.2
; MaxProcs: 128
;
  1   0  5  100  64 -1 -1    64 600 2048 1 1 1 -1 1 -1 -1 -1
  2  10 -1   -1  -1 -1 -1     4 600   -1 5 1 1 -1 1 -1 -1 -1
  3  20  0 30.5  -1 -1 4096   1 600   -1 0 1 1 -1 1 -1 -1 -1
  4  30  0   70   1 -1 -1     1 600   -1 1 1 1 -1 1 -1 -1 -1
  4  30  0   30   1 -1 -1     1 600   -1 2 1 1 -1 1 -1 -1 -1
  4  -1  9   40   1 -1 -1     1 600   -1 3 1 1 -1 1 -1 -1 -1
"""
PODS = """name,cpu_milli,memory_mib,num_gpu,gpu_milli,qos,pod_phase,creation_time,deletion_time,scheduled_time
a,6000,12288,1,460,LS,Running,0,500,100
b,12000,16384,2,1000,LS,Failed,50,150,50
c,500,512,0,0,BE,Succeeded,60,70,60
d,500,512,0,0,BE,Pending,70,900,
"""
# From the manual of Open Cluster Scheduler 9, which is not at hand to write one.
GRID_ENGINE_JSON = "".join(
    json.dumps({"job_number": 1, "slots": 1, "job_name": "a:b", "usage": {"rusage": {"ru_wallclock": 1}}} | job) + "\n"
    for job in (
        {"submission_time": 1760000000000000, "start_time": 1760000001000000, "end_time": 1760000061500000}
        | {"slots": 4, "granted_pe": "mpi", "category": "-l h_rt=1:00:00,h_vmem=2G,gpu=1 -pe mpi 4"},
        {"submission_time": 0, "start_time": 1760000002000000, "end_time": 1760000003000000, "pe_taskid": "1.node7"},
        {"submission_time": 1760000002000000, "start_time": 1760000010000000, "end_time": 1760000040000000},
        {"submission_time": 1760000003000000, "start_time": 0, "end_time": 0, "category": None},
    )
)


@pytest.fixture
def read(tmp_path):
    def read(content, *columns, declared=DECLARED):
        (tmp_path / "t").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace(tmp_path / "t", declared, [parse_mapping(each) for each in columns])

    return read


def facts(workload):
    return [(task.submit_s, task.duration_s, task.nodes, task.shape) for task in workload.tasks]


def said(workload):
    return "\n".join((*workload.notes, *workload.warnings))


@pytest.mark.parametrize("name", ["tres", "columns", "fixed", "raw"])
def test_the_real_sacct_gives_the_same_jobs_in_every_layout(name):
    workload = read_trace(LOGS / f"sacct-22.05-{name}.txt", DECLARED)
    found = Counter((task.duration_s, task.nodes, task.shape) for task in workload.tasks if task.duration_s < 10)
    wide = "300MiB" if name != "raw" else int(0.59 * 2**30) // 2
    assert found == {
        (2, 1, shape(CPU=4, memory="16GiB", GPU=int(name in ("tres", "raw")))): 1,
        (3, 2, shape(CPU=3, memory=wide)): 1,
        (1, 1, shape(CPU=1, memory="1GiB")): 2,
        (1, 2, shape(CPU=1, memory="2GiB")): 1,
    }
    assert "1 (never ran" in said(workload) and not workload.warnings


ONE_DAY = "2026-01-05T09:00:00|1-02:00:00"


@pytest.mark.parametrize(
    ("text", "nodes", "needs"),
    [
        (f"JobID|Submit|Elapsed|AllocTRES\n7|{ONE_DAY}|cpu=4,mem=16G,node=1,gres/gpu=1\n7.0|{ONE_DAY}|cpu=4", 1, "GPU"),
        (f"Submit|Elapsed|AllocTRES\n{ONE_DAY}|billing=4,cpu=4,mem=16G,gres/gpu:a100=1\n{ONE_DAY}|cpu=4", 1, "GPU"),
        (f"Submit|Elapsed|ReqTRES\n{ONE_DAY}|cpu=8,mem=32G,node=2,gres/gpu=2,gres/gpu:t4=2,gres/gpumem=9G", 2, "GPU"),
        (f"JobID|Submit|Elapsed|NCPUS|ReqMem\n7|{ONE_DAY}|4|4096Mc\n7.batch|{ONE_DAY}|4|4096Mc", 1, ""),
        (f"JobID|Submit|Elapsed|NCPUS|NNodes|ReqMem|ReqGRES\n7|{ONE_DAY}|12|3|16Gn|gpu:2080ti:1", 3, "GPU"),
        (f"JobID|Submit|Elapsed|AllocCPUS|NodeList|ReqMem\n7|{ONE_DAY}|16|a[01-02,07],b|64G", 4, ""),
        ("JobID|Start|CPUTime|AllocCPUS|ReqMem\n7|2026-01-05T09:00:00|4-08:00:00|4|16G", 1, ""),
        ("Job ID;Submit;Elapsed;Alloc TRES\n7;25/12/2026 15:12;26:00:00;cpu=4,mem=16G", 1, ""),
        (f"JobID|Submit|Elapsed|AllocCPUS|AllocTRES|ReqMem\n7|{ONE_DAY}|4||4Gc", 1, ""),
        (f"Comment|JobID|Submit|Elapsed|NCPUS|ReqMem\n|7|{ONE_DAY}|4|16G", 1, ""),
        ("JobID|End|ElapsedRaw|ReqCPUS|ReqMem\n7|2026-01-06T11:00:00|93600|4|16384", 1, ""),
        (f'JobName|Submit|Elapsed|Constraints|NCPUS|ReqMem\n"a|b|{ONE_DAY}|x|y|4|16G', 1, ""),
        (f"JobID,submit_s,duration_s,AllocTRES\n7,{ONE_DAY.replace('|', ',')},cpu=4,mem=16G", 1, ""),
        (f"JobID|Submit|Elapsed|NCPUS|ReqMem\n7|{ONE_DAY}|4|16G\n" * 2, 1, ""),
        (f"id|submit_s|duration_s|CPU|memory\n7|{ONE_DAY}|4|16GiB\n7.batch|{ONE_DAY}|4|16GiB\n7.0|{ONE_DAY}|4|", 1, ""),
    ],
)
def test_any_fields_of_sacct_that_hold_the_facts(read, text, nodes, needs):
    assert facts(read(text)) == [(0, 26 * 3600, nodes, shape(CPU=4, memory="16GiB", GPU=int(bool(needs))))]


def test_without_an_id_the_steps_of_an_old_slurm_are_warned_of(read):
    assert "steps may count as jobs" in said(read(f"Submit|Elapsed|NCPUS|ReqMem\n{ONE_DAY}|4|4Gc"))


def test_another_field_of_sacct_can_stand_for_the_submission(read):
    workload = read((LOGS / "sacct-22.05-raw.txt").read_text(), "submit=Eligible")
    assert [task.submit_s for task in workload.tasks] == [0, 0, 0, 0, 1, 1]


def test_the_real_grid_engines_accounting_file():
    workload = read_trace(LOGS / "grid-engine-8.1.9.txt", DECLARED)
    assert facts(workload) == [
        (0, 2, 1, shape(CPU=1)),
        (1, 0, 1, shape(CPU=1)),
        (1, 2, 1, shape(CPU=1, GPU=1)),
        *[(1, 1, 1, shape(CPU=1, memory="100MiB"))] * 2,
        (1, 3, 1, shape(CPU=4, memory="8GiB")),
    ]
    assert "1 (never ran; line 5)" in said(workload) and not any(task.divisible for task in workload.tasks)


def test_grid_engines_other_releases_and_parallel_jobs(read):
    wide = (LOGS / "grid-engine-8.1.9.txt").read_text().splitlines()[-1].split(":")
    wide[8:11] = "1700000000000", "1700000001000", "1700000061500"
    wide[33], wide[39] = "mpi", "-U all -l h_rt=1:00:00,h_vmem=2g,licence=1,m=0:10:00 -pe mpi 4"
    part = [*wide[:41], "1.node7", *wide[42:]]
    workload = read(f"{':'.join(wide)}:NONE:/home\n{':'.join(part)}\n", declared=(*DECLARED, "licence"))
    assert facts(workload) == [(0, 60.5, 1, shape(CPU=4, memory="8GB", licence=1))] and workload.tasks[0].divisible


def test_grid_engines_accounting_file_as_json_lines(read):
    workload = read(GRID_ENGINE_JSON + '{"job_number":5,"start_ti')
    assert facts(workload) == [
        (0, 60.5, 1, shape(CPU=4, memory="8GiB", GPU=1)),
        (2, 30, 1, shape(CPU=1)),
    ]
    assert [task.divisible for task in workload.tasks] == [True, False]
    assert all(words in said(workload) for words in ("a step of another job; line 2", "never ran; line 4", ":5: "))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_the_standard_workload_format(read, pack):
    workload = read(pack(SWF.encode()))
    assert facts(workload) == [
        (0, 100, 1, shape(CPU=64, memory="128MiB")),
        (20, 30.5, 1, shape(CPU=1, memory="4MiB")),
        (30, 70, 1, shape(CPU=1)),
    ]
    assert workload.tasks[0].divisible and "1 (never ran; line 5)" in said(workload)


def test_a_few_spoilt_lines_of_a_log_are_named_and_many_are_refused(read):
    assert ":10: expected 18 numbers" in said(read(SWF + "5 40 0"))
    with pytest.raises(BadInput, match=":10: expected 18 numbers"):
        read(SWF + "5 40 0\n6 x\n")


def test_a_table_of_pods(read):
    workload = read(PODS)
    assert facts(workload) == [
        (0, 400, 1, shape(CPU=6, memory="12GiB", GPU=0.46)),
        (50, 100, 1, shape(CPU=12, memory="16GiB", GPU=2)),
        (60, 10, 1, shape(CPU=0.5, memory="512MiB")),
    ]
    assert "1 (never ran; line 5)" in said(workload)
    unscheduled = "\n".join(line.rpartition(",")[0] for line in PODS.splitlines())
    assert [task.duration_s for task in read(unscheduled).tasks] == [500, 100, 10]


def test_a_column_that_no_type_declares_is_asked_about(read):
    text = "job_id,num_gpu,submit_time,iterations,duration\n0,2,5,600,90\n"
    workload = read(text)
    assert facts(workload) == [(5, 90, 1, shape(GPU=2))]
    assert "no type has a resource called 'iterations'" in workload.warnings[0]
    assert read(text, "steps=iterations").tasks[0].shape == shape(GPU=2, steps=600)
    assert not read(text, "ignore=iterations").warnings


@pytest.mark.parametrize(
    ("header", "remedy"),
    [
        ("cpus,organization,worker_num", "--column 'count=worker_num'"),
        ("cpus,organization,peak_rss", "--column 'memory=peak_rss'"),
        ("cpus,gpus,gpu_util", "--column MEANING=COLUMN"),
    ],
)
def test_the_remedy_for_an_unknown_column_fits_its_name(read, header, remedy):
    assert remedy in read(f"submit,duration,{header}\n0,1,1,1,1").warnings[0]


def test_waits_exit_codes_and_used_time_are_not_taken_for_resources(read):
    assert not read("submit,duration,cpus,queue,wait_s,gpu_time,exit_code\n0,1,1,1,1,1,1").warnings


def test_a_wall_time_is_said_to_be_perhaps_the_limit(read):
    text = "submit,walltime,cpus\n0,24:00:00,1"
    assert "is often the limit" in read(text).warnings[0]
    assert not read(text, "duration=walltime").warnings


def test_nextflows_duration_includes_the_wait_so_its_realtime_is_taken(read):
    text = "task_id\tsubmit\tduration\trealtime\tcpus\t%cpu\n1\t2024-05-03 14:00:00.000\t1h 10m\t1h\t4\t390.1%"
    assert facts(read(text)) == [(0, 3600, 1, shape(CPU=4))]
    assert read(text, "duration=duration").tasks[0].duration_s == 4200
    assert read("submit,duration,realtime,cpus\n0,90,1,1").tasks[0].duration_s == 90


def test_the_containers_of_a_pod_are_added_up(read):
    text = "CREATED END CPU MEMORY\n0 9 100m,2 512Mi,1Gi\n1 9 1,2 1Gi,1Gi\n2 9 2,500m <none>"
    expected = [shape(CPU=2.1, memory="1.5GiB"), shape(CPU=3, memory="2GiB"), shape(CPU=2.5)]
    assert [task.shape for task in read(text).tasks] == expected
    assert read("submit;end;cpu;memory\n0;9;1,5;1,5Gi").tasks[0].shape == shape(CPU=1.5, memory="1.5GiB")


def test_an_amount_for_each_pod_is_for_each_node_and_a_sum_may_be_in_another_language(read):
    text = "submit;duration;node_num;cpu_num;mem_per_pod_GiB\n0;9;2;8;60\nSumme;9;2;8;60"
    assert facts(read(text)) == [(0, 9, 2, shape(CPU=4, memory="60GiB"))]


def test_memory_is_ignored_aloud_where_no_type_has_any_and_gpus_never_are(read):
    workload = read(PODS, declared=["CPU"])
    assert workload.tasks[0].shape == shape(CPU=6, GPU=0.46) and "no type has memory" in workload.warnings[0]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("gpu_num,cpu_num,node_num,submit_time,duration\n16,8,2,0,5400\n16,8,2,60,5400", ()),
        ("Arrival (min);Run time [h];Nodes;GPUs per node;Total cores\n0;1,5;2;8;8\n1;1,5;2;8;8", ()),
        ("createdAt,finishedAt,cpuRequest,gpus,nnodes\n1717164000000,1717169400000,8000m,16,2\n1717164060000,1717169460000,8,16,2\n1717164060000,,8,16,2", ()),  # noqa: E501
        ("submit walltime start end ncpus ngpus nodes\n0 99999 10 5410 8 16 2\n60 99999 60 5460 8 16 2", ()),
        ("t,len,a,b,n\n0,90,800,16,2\n60000,90,800,16,2", ("submit=t:ms", "duration=len:min", "cpu=a:percent", "GPU=b", "nodes=n")),  # noqa: E501
        ("x,0,5400,8,16,2\ny,60,5460,8,16,2", ("start=2", "end=3", "CPU=4", "GPU=5", "nodes=6")),
        ("submit_s,duration_s,CPU,GPU,nodes\n45415.5,PT1H30M,8,16,2\n45415.50069444444,90m,8,16,2\nTotal,10800,16,32,4\n(2 rows)", ("submit_s=submit_s:days",)),  # noqa: E501
    ],
)  # fmt: skip
def test_tables_of_jobs_under_usual_names_or_mapped_ones(read, text, columns):
    assert facts(read(text, *columns)) == [(at, 5400, 2, shape(CPU=4, GPU=8)) for at in (0, 60)]


@pytest.mark.parametrize(
    "written",
    [
        "3 May 2024 14:00",
        "03-May-24 2:00 PM",
        "May 3, 2024, 2:00:00 PM",
        "Fri May  3 14:00:00 2024",
        "Fri, 03 May 2024 16:00:00 +0200",
        "2024-05-03 14:00:00 +0000 UTC",
        "1714744800000",
        "1714744800000000000",
    ],
)
def test_the_usual_ways_to_write_a_time(read, written):
    assert read(f"submit_s;duration (min);CPU\n{written};2;1").origin == 1714744800


def test_a_zero_among_dates_is_no_date(read):
    workload = read("created,duration,CPU\n2024-05-03T14:00:00Z,5,1\n0001-01-01T00:00:00Z,5,1")
    assert len(workload.tasks) == 1 and "1 (no submit time; line 3)" in said(workload)


@pytest.mark.parametrize(
    ("text", "is_doubted"),
    [
        ("submit,start,end,duration,CPU\n0,0,5400,90,1", True),
        ("submit,start,end,duration,CPU\n0,0,5400,5399,1", False),
        ("submit,duration,CPU\n1714744800000,90000,1", True),
    ],
)
def test_a_duration_that_may_not_be_in_seconds_is_asked_about(read, text, is_doubted):
    assert ("is read as seconds, but" in said(read(text))) == is_doubted


def test_a_resource_may_be_called_like_an_option(read):
    assert facts(read("submit_s,duration_s,count,nodes\n0,1,2,3", declared=["count", "nodes"])) == [
        (0, 1, 1, shape(count=2, nodes=3))
    ]


def test_a_task_selects_labels(read):
    task = read('submit_s,duration_s,CPU,label_selector\n0,1,1,"market=on-demand zone=in(a,b)"').tasks[0]
    assert task.shape.selector.plain() == {"market": "on-demand", "zone": "in(a,b)"}


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("submit_s,duration_s,CPU\n45415.58,60,1\n45416.1,60,1", (), ":2: .* seconds or a spreadsheet's date"),
        ("submit,duration,CPU\n0,10:30,1", (), ":2: .* could be hours and minutes, or minutes and seconds"),
        ("submit,duration,mem\n0,10,16", (), ":2: .* give the unit with --column 'memory=mem:GiB'"),
        ("start,end,plan_cpu\n0,10,400", (), ":1: .* --column 'CPU=plan_cpu'"),
        ("7|2026-01-05T09:00:00|01:00:00|cpu=4|COMPLETED", (), ":1: has a job where the header should be"),
        ("0,10,1\n5,10,1", (), ":1: has a job where the header should be"),
        ("01/05/2026 10:00:00;E;7.host;user=a start=1 end=2", (), "is an accounting log of PBS"),
        ("JobId=7 UserId=a(1) JobState=COMPLETED", (), "is Slurm's log of completed jobs.*run `sacct"),
        ("submit,duration,cpus,cores\n0,10,1,2", (), ":1: there are two columns for CPU; choose one"),
        ("when,duration,CPU\n0,10,1", (), ":1: the header has no column submit_s; say which"),
        ("when,duration,CPU\n0,10,1", ("submit=wen",), r"no column 'wen' \(did you mean when"),
        ("when,duration,CPU\n0,10,1", ("submit=when:GiB",), "expected s, ms"),
        ("submit,start,end,CPU\n0,,,1", (), "has no job that ran.*never ran"),
        ("JobID|JobName|AllocCPUS|State\n1|a|1|FAILED", (), "sacct has no Submit or Elapsed; run `sacct"),
        ("Submit Elapsed  AllocTRES\n------ ------- ----------\n     1       1 billing=4+", (), "run sacct with -P"),
        ('{"jobs": []}', (), "is JSON"),
        (gzip.compress(SWF.encode())[:-20], (), "is compressed, and is truncated"),
        (b"PK\3\4", (), "is an archive or a spreadsheet"),
    ],
)
def test_what_is_ambiguous_or_lacking_is_refused_with_the_remedy(read, text, columns, message):
    with pytest.raises(BadInput, match=message):
        read(text, *columns)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "submit_s,duration_s,CPU\n" + "0,1,1\n" * 2_100_000, "limit of 2,000,000 rows"),
        (lambda: "submit_s,duration_s,CPU" + "," * 16381 + "\n0,1,1" * 20_000, "limit of 1,000 columns"),
        (lambda: "submit_s,duration_s,CPU" + "," * 997 + "\n0,1,1" * 40_000, "limit of 30,000 rows"),
    ],
)
def test_a_file_over_a_limit_is_refused_before_its_rows_are_parsed(read, monkeypatch, make, message):
    monkeypatch.delattr("autoscaler.config.table.rows_under")
    with pytest.raises(BadInput, match=message):
        read(make())


def test_the_limit_on_size_is_for_what_a_compressed_file_holds(read, monkeypatch):
    monkeypatch.setattr("autoscaler.sim.trace.MAX_TRACE_BYTES", 2**20)
    with pytest.raises(BadInput, match="over the limit of 1 MiB"):
        read(gzip.compress(b"\n" * 2**21))


@pytest.mark.parametrize(
    ("header", "row", "mapped", "needs"),
    [
        ("JobID,Submit,Elapsed,NCPUS,NGPUS,Memory", "1,2024-06-23T12:00:00,01:00:00,4,2,32GiB", (), (4, 2, "32GiB")),
        ("JobID,Submit,Elapsed,AllocCPUS,ReqMem,GPUs", "1,2024-06-23 12:00,01:00:00,4,8Gi,2", (), (4, 2, "8GiB")),
        ("task_id,submit,duration,realtime,cpus,memory", "1,2024-05-03 14:00,3h 10m,1h,4,8 GB", (), (4, 0, "8GB")),
        ("submit,realtime,%cpu,peak_rss", "2024-05-03 14:00,1h,750.0%,1 GB", ("CPU=%cpu:percent",), (7.5, 0, 0)),
        ("SUBMIT_TIME,RUN_TIME,SLOTS", "1620000000,3600 second(s),4", (), (4, 0, 0)),
        ("QDate,RemoteWallClockTime,RequestCpus,RequestGpus", "1620000000,3600.0,4,undefined", (), (4, 0, 0)),
        (
            "qtime,resources_used.walltime,resources_used.mem,Resource_List.mem,Resource_List.ncpus,Resource_List.ngpus",
            "1620000000,01:00:00,1024kb,8gb,4,1",
            (),
            (4, 1, "8GB"),
        ),
    ],
)
def test_tables_that_other_schedulers_export(read, header, row, mapped, needs):
    expected = shape(**{name: amount for name, amount in zip(("CPU", "GPU", "memory"), needs, strict=True) if amount})
    assert facts(read(f"{header}\n{row}\n", *mapped)) == [(0, 3600, 1, expected)]


def test_a_grid_engine_request_that_is_not_understood_is_named(read):
    workload = read(GRID_ENGINE_JSON.replace("h_vmem=2G", "mem_per_core=1G,h_stack=8M,arch=lx,scratch=10G"))
    assert workload.tasks[0].shape == shape(CPU=4, memory="4GiB", GPU=1)
    assert "no type has scratch, so" in said(workload)
