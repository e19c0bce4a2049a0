"""Job specifications, and commands that misbehave. No queue is needed."""

import pytest

from autoscaler.control.ports.provider import Misconfigured, Phase, ProviderContext, QuotaExceeded
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.providers import slurm
from autoscaler.providers.batch.provider import leave_by
from autoscaler.providers.batch.tags import Tags, carried_name
from autoscaler.service.plugins import create_provider, read_config
from tests.providers.contract import order_for
from tests.support.queues import LIST, SUBMIT, stand_in

SIZE = {"CPU": 4, "memory": "8GiB"}
TAGS = Tags("t", "default", "token", "owner", "f")
both = pytest.mark.parametrize("queue", ["sge", "slurm"])


def config_of(queue, spec=None, resources=SIZE, **settings):
    types = {"t": {"resources": resources, "node_config": spec}}
    return read_config({"provider": {"type": queue, **settings}, "available_instance_types": types})


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Replaces one command of a queue that is empty and takes no jobs."""

    def command(program, script):
        stand_in(tmp_path, monkeypatch, program, script)

    for program in ("qsub", "qdel", "qconf", "sbatch", "scancel"):
        command(program, "exit 1")
    command("qstat", "echo '<job_info/>'")
    command("squeue", "echo 'JOBID|STATE'")
    return command


@pytest.fixture
def order_of(command, tmp_path):
    def order_of(config, count=1):
        provider = create_provider(ProviderContext(config, tmp_path))
        return provider, order_for(provider, config.types[0], count)

    return order_of


@pytest.mark.parametrize(
    ("queue", "spec", "wanted", "unwanted"),
    [
        ("slurm", {}, "--cpus-per-task=4 --mem=8192M", "--time"),
        ("slurm", {"partition": "p", "project": "a", "time": "1-12"}, "=p --account=a --time=36:00:00", "--qos"),
        (
            "slurm",
            {"walltime": "30:00", "job_cpu": 2, "job_mem": "4G"},
            "0:30:00 --cpus-per-task=2 --mem=4096M",
            "8192",
        ),
        ("slurm", {"walltime": "90m", "memory": 0}, "--time=1:30:00", "--mem"),
        ("slurm", {"job-extra-directives": ["#SBATCH --mem-per-cpu=1G"]}, "--mem-per-cpu=1G", "--mem="),
        ("sge", {}, "-l mem_free=8192M", "-pe"),
        ("sge", {"queue": "q", "walltime": 90, "memory": "none"}, "-q q -l h_rt=0:01:30", "mem_free"),
        ("sge", {"pe": "smp", "memory_resource": "h_vmem"}, "h_vmem=2048M", "mem_free"),
        ("sge", {"pe": "smp 2"}, "-pe smp 2", "smp 4"),
        ("sge", {"job_extra": ["-pe smp 8"]}, "mem_free=1024M", "smp 4"),
        ("sge", {"resource_spec": "m_mem_free=2G, gpu=1"}, "-l m_mem_free=2G,gpu=1", "8192"),
        ("sge", {"resources": {"exclusive": True}}, "-l exclusive=true,mem_free", "True"),
    ],
)
def test_a_specification_becomes_flags(order_of, queue, spec, wanted, unwanted):
    flags = " ".join(order_of(config_of(queue, spec))[1].request["arguments"])
    assert wanted in flags
    assert unwanted not in flags


def test_the_providers_section_gives_defaults(order_of):
    config = config_of("slurm", {"queue": "own", "flags": "-x 'a b'"}, partition="usual", account="lab", flags=["-k"])
    arguments = order_of(config)[1].request["arguments"]
    assert {"--partition=own", "--account=lab"} <= set(arguments)
    assert arguments[-3:] == ["-k", "-x", "a b"]


def test_a_clock_time_in_a_file_is_not_read_as_a_number(order_of, tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("provider: slurm\navailable_instance_types:\n  t:\n    node_config:\n      time: 1:00:00\n")
    assert "--time=1:00:00" in order_of(read_config(path))[1].request["arguments"]
    path.write_text(path.read_text().replace("1:00:00", "soon"))
    with pytest.raises(BadInput, match=r"config.yaml:5\b.*node_config.time"):
        read_config(path)


@pytest.mark.parametrize(
    ("queue", "spec", "message"),
    [
        ("sge", {"walltime": "24:00"}, "hours or minutes"),
        ("sge", {"walltime": "0:00:00"}, "above zero"),
        ("sge", {"flags": "-t 1-5"}, "'-t' cannot be used"),
        ("sge", {"gres": "gpu:1"}, "unknown key"),
        ("sge", {"resource_spec": "a b"}, "expected requests"),
        ("slurm", {"qeue": "a"}, "did you mean queue"),
        ("slurm", {"queue": "a", "partition": "b"}, "means the same as queue"),
        ("slurm", {"flags": ["--job-name=x"]}, "cannot be used"),
        ("slurm", {"flags": ["exclusive"]}, "starts with a dash"),
        ("slurm", {"flags": ["-C 'a"]}, "not closed"),
        ("slurm", {"flags": ["-k\nrm x"]}, "one line each"),
        ("slurm", {"memory": 4000}, "did you mean 4000GiB or 4000MiB"),
        ("slurm", {"walltime": "1h", "drain_before": "1h"}, "must be shorter than the wall time"),
        ("slurm", {"job_script_prologue": ["module load x"]}, "setup_commands"),
    ],
)
def test_a_wrong_specification_is_refused_offline(queue, spec, message):
    with pytest.raises(BadInput, match=message):
        config_of(queue, spec)


@pytest.mark.parametrize(
    ("queue", "resources", "spec", "reason"),
    [
        ("sge", SIZE, {}, "name a parallel_environment"),
        ("sge", SIZE, {"flags": "-pe smp 8-16"}, "4 CPUs, and its jobs hold 8"),
        ("sge", {"GPU": 1}, {}, "resource_spec: gpu=1"),
        ("sge", {"GPU": 4}, {"flags": "-l h_rt=60,gpu=1"}, "4 GPUs, and its jobs ask for 1"),
        ("slurm", SIZE, {"flags": "--nodes=2"}, "asks for 2 hosts"),
        ("slurm", SIZE, {"flags": "-N2-4"}, "asks for 2 hosts"),
        ("slurm", SIZE, {"flags": "--ntasks=4"}, "4 CPUs, and its jobs hold 16 (4 tasks of 4"),
        ("slurm", SIZE, {"flags": "-n 4 -c 2"}, "hold 8"),
        ("slurm", SIZE, {"cores": 2}, "hold 2"),
        ("slurm", SIZE, {"flags": "--mem-per-cpu=1G"}, "8GiB of memory, and its jobs ask for 4GiB"),
        ("slurm", SIZE, {"flags": "--mem 4096"}, "ask for 4GiB"),
        ("slurm", {"GPU": 1}, {}, "gres: gpu:1"),
        ("slurm", {"GPU": 1}, {"gres": "tmp:10G"}, "ask for none"),
        ("slurm", {"GPU": 4}, {"gres": "gpu:1"}, "4 GPUs, and its jobs ask for 1"),
        ("slurm", {"GPU": 4}, {"gres": "gpu:4", "flags": "--gres=gpu:a100"}, "ask for 1"),
        ("slurm", {"GPU": 1}, {"flags": "-G v100:2"}, "`GPU: 2`"),
        ("slurm", SIZE, {"gres": "gpu"}, "has no GPU"),
        ("slurm", SIZE, {"time": 60}, "node_config.time: 60 is 1m here, where sbatch would read 1h; write 60s or 60m"),
    ],
)
def test_a_job_that_differs_from_its_type_is_warned_of(queue, resources, spec, reason):
    (warning,) = config_of(queue, spec, resources).warnings
    assert reason in warning


@pytest.mark.parametrize(
    ("queue", "resources", "spec"),
    [
        ("sge", SIZE, {"pe": "smp", "walltime": 60}),
        ("sge", {"GPU": 1}, {"queue": "gpu.q"}),
        ("sge", {"GPU": 2, "CPU": 2}, {"pe": "smp", "resource_spec": "gpu=1"}),
        ("slurm", SIZE, {"flags": "-N 1 -n 4 --cpus-per-task=1 --mem=0", "time": "60m"}),
        ("slurm", SIZE, {"cores": 0, "memory": 0, "flags": "--exclusive --nodelist=a"}),
        ("slurm", {"GPU": 3}, {"gres": "gpu:2080ti:2,tmp:1G,gpu:a100:1"}),
        ("slurm", {"GPU": 2}, {"flags": "--gpus-per-task=2"}),
        ("slurm", {"GPU": 8}, {"flags": "--exclusive"}),
        ("slurm", {"GPU": 0.5}, {"gres": "shard:1"}),
    ],
)
def test_one_that_agrees_is_not(queue, resources, spec):
    assert config_of(queue, spec, resources).warnings == ()


def test_a_bare_wall_time_stays_seconds_and_is_warned_of_once(order_of):
    config = config_of("slurm", wall_time="3600")
    assert "--time=1:00:00" in order_of(config)[1].request["arguments"]
    assert ["provider.wall_time: 3600 is 1h here" in each for each in config.warnings] == [True]


def test_a_site_that_hides_its_definitions_is_warned_of_until_the_config_tells(order_of):
    for told, request, warnings in (({}, "mem_free=2048M", 1), ({"memory_per": "job"}, "mem_free=8192M", 0)):
        provider, order = order_of(config := config_of("sge", {"pe": "smp", **told}))
        assert request in order.request["arguments"]
        assert ["memory_per" in each for each in provider.resolve(config).warnings] == [True] * warnings


@pytest.mark.parametrize("name", ["q_1day", "7", "a+b=3D %41", "/:@\\*?|,", "x" * 90, "x" * 200, "é" * 50, "🐳" * 200])
def test_any_name_travels_in_what_both_queues_allow(name):
    tags = Tags(carried_name(name), "c" * 63, "t" * 32, "o" * 36, "f" * 16)
    word = str(tags)
    assert Tags.read(word) == tags
    assert word.isascii() and len(word) <= 255 and not set(word) & set("\n\t\r /:@\\*?%|,")


@pytest.mark.parametrize(
    ("walltime", "drain_before", "works_for"), [(60, None, 40), (600, None, 480), (36000, None, 32400), (600, 900, 480)]
)
def test_the_margin_leaves_time_to_work(walltime, drain_before, works_for):
    assert leave_by(1000, 1000 + walltime, drain_before) == 1000 + works_for


@both
@pytest.mark.parametrize("script", ["exit 1", "true", "echo '<job_info><queue_info>'", "echo '<error/>'", "kill -9 $$"])
def test_a_failing_listing_is_not_an_empty_cluster(order_of, command, queue, script):
    provider, _ = order_of(config_of(queue))
    assert provider.list() == []
    command(LIST[queue], script)
    with pytest.raises(AutoscalerError, match=LIST[queue]):
        provider.list()


@both
@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("echo 'rejected by site policy' >&2; exit 1", Misconfigured),
        ("echo 'job rejected: only 5 jobs are allowed per user' >&2; exit 25", QuotaExceeded),
        ("echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1", QuotaExceeded),
        ("echo 'failed receiving gdi request response' >&2; exit 1", None),
        ("echo 'Unable to contact slurm controller' >&2; exit 1", None),
        ("echo 'thank you'", None),
        ("kill -9 $$", None),
        ("exit 1", None),
    ],
)
def test_only_a_clear_no_counts_as_nothing_launched(order_of, command, queue, script, error):
    provider, order = order_of(config_of(queue))
    command(SUBMIT[queue], script)
    with pytest.raises(AutoscalerError) as failure:
        provider.launch(order)
    assert next((kind for kind in (Misconfigured, QuotaExceeded) if isinstance(failure.value, kind)), None) is error


def test_a_submission_that_hangs_has_an_unknown_outcome(order_of, command):
    provider, order = order_of(config_of("slurm", command_timeout=1))
    command("sbatch", "sleep 600; true")
    with pytest.raises(AutoscalerError, match="did not answer within 1s") as failure:
        provider.launch(order)
    assert type(failure.value) is AutoscalerError


def test_jobs_that_were_taken_before_a_refusal_are_returned(order_of, command, tmp_path):
    provider, order = order_of(config_of("slurm"), count=3)
    command("sbatch", f"mkdir {tmp_path}/once && echo 'a note from the site' && echo '7;main'")
    assert [each.id for each in provider.launch(order)] == ["slurm-7"]


@pytest.mark.parametrize(
    ("state", "reason", "phase", "reclaimed"),
    [
        ("PENDING", "launch failed requeued held", Phase.BROKEN, False),
        ("PREEMPTED", "None", Phase.ENDED, True),
        ("OUT_OF_MEMORY", "OutOfMemory", Phase.ENDED, False),
        ("A_NEW_STATE", "with | a bar", Phase.PENDING, False),
    ],
)
def test_slurms_rarer_states(order_of, command, state, reason, phase, reclaimed):
    provider, _ = order_of(config_of("slurm"))
    row = f"7|{state}|100|N/A|N/A|{reason}|{TAGS}"
    command("squeue", f"echo 'JOBID|STATE'; echo '8|RUNNING|1|2|3|None|a|job with\ntwo lines'; echo '{row}'")
    assert [(each.phase, each.reclaimed) for each in provider.list()] == [(phase, reclaimed)]


@pytest.mark.parametrize(
    ("reason", "is_queued"),
    [
        *((each, True) for each in ("Priority", "QOSMaxJobsPerUserLimit", "AssocGrpCpuLimit", "PartitionDown")),
        *((each, False) for each in ("PartitionConfig", "QOSMaxWallDurationPerJobLimit", "AssocMaxGRESPerJob")),
    ],
)
def test_a_slurm_job_is_queued_unless_it_can_never_start(order_of, command, reason, is_queued):
    provider, _ = order_of(config_of("slurm"))
    command("squeue", f"echo 'JOBID|STATE'; echo '7|PENDING|100|N/A|N/A|{reason}|{TAGS}'")
    assert [each.queued for each in provider.list()] == [is_queued]


def test_a_job_that_another_cluster_of_a_federation_runs_is_one_running_node(order_of, command):
    provider, _ = order_of(config_of("slurm"))
    here, there = f"echo '7|REVOKED|1|N/A|N/A|None|{TAGS}'", f"echo '7|RUNNING|1|2|900|None|{TAGS}'"
    waiting = here.replace("REVOKED", "PENDING")
    for rows in (f'[[ "$*" = *--sibling* ]] && {there} && {waiting}; {here}', here):
        command("squeue", f"echo 'JOBID|STATE'; {rows}; {here.replace('7|', '4294967294|')}")
        assert [(each.phase, each.ends_at) for each in provider.list()] == [(Phase.RUNNING, 900)]
    command("scancel", "true")
    provider.terminate(["slurm-7"])
    assert [each.phase for each in provider.list()] == [Phase.ENDED]


def test_one_of_several_providers_names_its_nodes_and_logs_after_itself(command, tmp_path):
    config = config_of("slurm")
    provider = slurm.create(config.provider.settings, ProviderContext(config, tmp_path, id_prefix="campus"))
    order = order_for(provider, config.types[0])
    command("sbatch", "echo 7")
    assert [each.id for each in provider.launch(order)] == ["campus-7"]
    assert f"--output={tmp_path}/jobs/campus-%j.log" in order.request["arguments"]
    assert 'AUTOSCALER_NODE_ID=campus"-$SLURM_JOB_ID"' in order.request["script"]


@both
def test_a_machine_without_the_queues_commands_is_told_so(queue, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(AutoscalerError, match=f"needs {SUBMIT[queue]}"):
        create_provider(ProviderContext(config_of(queue), tmp_path))
