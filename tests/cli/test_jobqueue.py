"""`init --from`, on files of dask-jobqueue."""

import pytest
import yaml

from autoscaler.cli.jobqueue import convert
from autoscaler.config.document import parse_document

THEIRS = """\
distributed:
  worker: {memory: {target: 0.7}}
jobqueue:
  pbs: {name: dask-worker, cores: null, walltime: '00:30:00', job-extra-directives: []}
  lsf: {walltime: '00:30', use-stdin: True}
  slurm:
    name: climate
    cores: 24
    memory: 100 GB
    interface: ib0
    death-timeout: 120
    local-directory: $TMPDIR
    queue: compute
    project: '0042'
    walltime: 90
    job_extra_directives: ['--gres=gpu:2  # two of them', '-J other --qos "a b"']
    env-extra: [module load python]
    worker-extra-args: [--lifetime, 85m, --resources, licence=1, --worker-port=9000:9100]
    log-directory: /scratch/logs
    scheduler-options: {dashboard_address: ':8787', idle_timeout: 1h}
    waltime: 5
"""


@pytest.fixture
def converted(tmp_path):
    def converted(provider=None, **sections):
        sized = {name: {"cores": 1, "memory": "1GB", **keys} for name, keys in sections.items()}
        (tmp_path / "jobqueue.yaml").write_text(yaml.safe_dump({"jobqueue": sized}))
        done = convert(tmp_path / "jobqueue.yaml", provider, None)
        assert yaml.safe_load(done.text) == parse_document(done.text, "ours").data
        return yaml.safe_load(done.text), done.notes

    return converted


def test_validate_points_to_init_whose_file_is_valid_and_names_all_that_is_left(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobqueue.yaml").write_text(THEIRS)
    refused = cli("validate", "jobqueue.yaml")
    assert (refused.code, "`autoscaler init --from jobqueue.yaml`" in refused.err) == (2, True)

    done = cli("init", "--from", "jobqueue.yaml")
    text = (tmp_path / "autoscaler.yaml").read_text()
    assert yaml.safe_load(text) == {
        "provider": {"type": "slurm", "job_folder": "/scratch/logs"},
        "engine": {
            "type": "dask",
            "interface": "ib0",
            "death_timeout": "120s",
            "scheduler_options": {"dashboard_address": ":8787"},
            "worker_options": {"worker_port": "9000:9100"},
        },
        "available_instance_types": {
            "default": {
                "resources": {"CPU": 24, "memory": "100 GB", "licence": 6, "GPU": 2},
                "processes": 6,
                "setup_commands": ["module load python", "export DASK_TEMPORARY_DIRECTORY=$TMPDIR"],
                "node_config": {
                    "queue": "compute",
                    "account": "0042",
                    "walltime": "1:30:00",
                    "flags": ["--gres=gpu:2", "--qos 'a b'"],
                },
            }
        },
    }
    left = (
        ":1: distributed",
        ":7: jobqueue.slurm.name",
        "'-J other'",
        "'--lifetime 85m'",
        "'idle_timeout'",
        "walltime?",
    )
    assert [each for each in left if each not in done.err or each not in text] == []
    assert (done.code, done.err.count("not carried over")) == (0, len(left))
    checked = cli("validate", "autoscaler.yaml")
    assert (checked.code, checked.err) == (0, "")


@pytest.mark.parametrize(
    ("queue", "theirs", "ours"),
    [
        ("slurm", {}, {"walltime": "0:30:00"}),
        ("slurm", {"walltime": None, "account": "", "job-cpu": 2, "job-mem": "36gb"}, {"cores": 2, "memory": "36GiB"}),
        ("slurm", {"walltime": "0-2:00:00", "job-mem": 1500}, {"walltime": "2:00:00", "memory": "1500MiB"}),
        ("slurm", {"walltime": "UNLIMITED", "job-mem": 0}, {"flags": ["--time=0", "--mem=0"]}),
        ("slurm", {"walltime": "45:00", "header-skip": ["--mem"]}, {"walltime": "0:45:00", "memory": 0}),
        ("slurm", {"job-directives-skip": ["-t "], "env-extra": ["#SBATCH -C a"]}, {"flags": ["-C a"]}),
        ("sge", {"walltime": 600, "project": "no"}, {"account": "no", "walltime": "0:10:00", "memory": 0}),
        (
            "sge",
            {"walltime": "", "resource-spec": "h_vmem=2G, gpu=1", "job-extra": ["-pe smp 4"]},
            {"resource_spec": "h_vmem=2G,gpu=1", "memory": 0, "flags": ["-pe smp 4"]},
        ),
    ],
)
def test_the_job_asks_for_what_theirs_did(converted, queue, theirs, ours):
    data, notes = converted(**{queue: theirs})
    assert (data["available_instance_types"]["default"]["node_config"], notes) == (ours, ())


@pytest.mark.parametrize(("cores", "processes"), [(3, 3), (5, 5), (8, 4), (16, 4), (36, 6), (40, 8)])
def test_processes_are_as_many_as_theirs(converted, cores, processes):
    assert converted(slurm={"cores": cores})[0]["available_instance_types"]["default"]["processes"] == processes


def test_a_block_of_shell_stays_one_command(converted):
    data, _ = converted(slurm={"job-script-prologue": ["if [ -d a ]; then", "  cd a", "fi"]})
    assert data["available_instance_types"]["default"]["setup_commands"] == ["if [ -d a ]; then\n  cd a\nfi"]


def test_sections_of_the_users_own_become_types(converted):
    sections = {"slurm": {"interface": "ib0"}, "big": {"interface": "eth0", "cores": None}, "sge": {}, "lsf": {}}
    data, notes = converted("slurm", **sections)
    assert (list(data["available_instance_types"]), data["engine"]["interface"]) == (["default", "big"], "ib0")
    assert [note.split(": ")[1].removeprefix("jobqueue.") for note in notes] == [
        "big.cores",
        "big.interface",
        "lsf",
        "sge",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# jobqueue:\n#   slurm: {}", "that is not commented out"),
        ("jobqueue: {pbs: {cores: 1}}", "sets up only pbs"),
        ("jobqueue: {slurm: {cores: 1}, sge: {cores: 1}}", "with --provider"),
        ("jobqueue: {slurm: [a]}", "jobqueue.slurm: expected a section"),
        ("jobqueue:\n  slurm:\n    cores: many", "theirs.yaml:3: jobqueue.slurm.cores: expected a whole number"),
        ("jobqueue: {slurm: {account: 12e4}}", "put it in quotes"),
        ("jobqueue: {slurm: {memory: 16}}", "did you mean 16GiB"),
        ("jobqueue: {slurm: {job-extra: [exclusive]}}", "job-extra: expected a flag"),
        ("jobqueue: {slurm: {extra: [--resources GPU]}}", "extra: expected a number"),
        ("jobqueue: {slurm: {env-extra: [{echo a: b}]}}", "quote a line that holds a colon"),
    ],
)
def test_a_file_that_cannot_be_carried_over_is_refused(cli, tmp_path, text, message):
    (tmp_path / "theirs.yaml").write_text(text)
    done = cli("init", tmp_path / "ours.yaml", "--from", tmp_path / "theirs.yaml")
    assert (done.code, message in done.err, (tmp_path / "ours.yaml").exists()) == (2, True, False), done.err


def test_their_file_is_never_overwritten(cli, tmp_path):
    (path := tmp_path / "jobqueue.yaml").write_text(THEIRS)
    assert (cli("init", path, "--from", path, "--force").code, path.read_text()) == (2, THEIRS)
