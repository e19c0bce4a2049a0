#!/usr/bin/env python3
"""Runs a private Grid Engine or Slurm from Debian's packages, for tests and trials. Needs root.

    tools/start_queue.py sge -- autoscaler run configs/sge.yaml    # for as long as the command runs
    tools/start_queue.py slurm                                     # until it is interrupted
    tools/start_queue.py slurm --hosts 2 -- bash                   # with compute hosts of their own

Without a command it prints one line once it is ready: the `export` that points the queue's commands at it. It has the
queues `q_1hour` and `q_1day`, claims 64 CPUs a host, and keeps all of its files in a temporary folder. Grid Engine
listens on every interface, so prefer a private network namespace. Exit status 77: it cannot run here.

With --hosts, the tool and its command move to a network namespace that stands for the login host, and that others can
enter at $QUEUE_NETWORK. The hosts node1, node2 and so on each have a namespace and two make-believe GPUs. They reach
the login host by eth0 and ib0, but not by its first interface, wan0. They share every folder but $QUEUE_LOCAL_FOLDER.
"""

import argparse
import ctypes
import os
import re
import shlex
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

CANNOT_RUN = 77
CPUS, GPUS = 64, 2
# From the range reserved for benchmarks. The login host is .100 on each.
NETWORKS = {"wan0": "198.18.1", "eth0": "198.18.2", "ib0": "198.18.3"}
CLONE_NEWNET = 0x40000000
QUEUES = {"q_1hour": "01:00:00", "q_1day": "24:00:00"}
SGE_SHARE, SGE_LIB = Path("/usr/share/gridengine"), Path("/usr/lib/gridengine")
NEEDS = {
    "sge": (("sge_qmaster", "sge_execd", "qsub"), "gridengine-master gridengine-exec gridengine-client"),
    "slurm": (("slurmctld", "slurmd", "sbatch", "munged"), "slurmctld slurmd slurm-client munge"),
}


class Site:
    """A folder, the daemons that run from it, and the environment that leads to them."""

    def __init__(self, folder, stack):
        self.folder, self.stack, self.variables, self.daemons = folder, stack, {}, []

    def run(self, *command, check=True):
        done = subprocess.run(command, env=os.environ | self.variables, capture_output=True, text=True, timeout=120)
        if check and done.returncode:
            sys.exit(f"{shlex.join(map(str, command))} failed: {done.stdout}{done.stderr}")
        return done

    def start(self, *command):
        with (self.folder / f"{command[0]}-{len(self.daemons)}.log").open("w") as log:
            environment = os.environ | self.variables | {"SGE_ND": "1"}  # Grid Engine's "do not detach"
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            daemon = subprocess.Popen(command, env=environment, **options)
        self.daemons.append(daemon)
        self.stack.callback(daemon.wait)
        self.stack.callback(daemon.kill)  # nothing of its state is wanted, and an orderly end takes seconds
        return daemon

    def wait_for(self, condition, what):
        deadline = time.monotonic() + 120
        while not condition():
            if time.monotonic() > deadline or any(daemon.poll() is not None for daemon in self.daemons):
                logs = "".join(path.read_text()[-2000:] for path in self.folder.glob("*.log"))
                sys.exit(f"gave up waiting for {what}\n{logs}")
            time.sleep(0.1)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def end_jobs_on_exit(self, cancel, listing):
        """Jobs would outlive the daemons."""
        self.stack.callback(self.wait_for, lambda: not self.run(*listing, check=False).stdout.strip(), "jobs to end")
        self.stack.callback(self.run, *cancel, check=False)


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return str(one.getsockname()[1]), str(other.getsockname()[1])


def edited(text, **values):
    """Grid Engine's files have a key and its value on each line."""
    text = text.replace("\\\n", "")
    for key, value in values.items():
        text = re.sub(rf"(?m)^{key}\s.*$", f"{key} {value}", text)
    return text


def lay_out_sge(site):
    root = site.folder
    for name in ("bin", "lib", "util", "utilbin"):
        (root / name).symlink_to(Path("/var/lib/gridengine") / name)
    for name in ("spooldb", "qmaster/job_scripts", "execd"):
        (root / name).mkdir(parents=True)
    paths = {"spooling_params": root / "spooldb", "qmaster_spool_dir": root / "qmaster"}
    bootstrap = edited((SGE_SHARE / "default-bootstrap").read_text(), admin_user="none", **paths)
    site.write("default/common/bootstrap", bootstrap)
    site.write("default/common/act_qmaster", "localhost\n")
    site.write("default/common/host_aliases", f"localhost {socket.gethostname()}\n")
    # Grid Engine tells a job's processes by a group id, so two private ones must not share any.
    first_gid = 100_000 + 200 * int(site.variables["SGE_QMASTER_PORT"])
    configuration = edited(
        (SGE_SHARE / "default-configuration").read_text(),
        execd_spool_dir=root / "execd",
        min_uid=0,
        min_gid=0,
        login_shells="none",  # or each job would run root's own profile, and a cancelled one would cut it short
        gid_range=f"{first_gid}-{first_gid + 199}",
        load_report_time="00:00:02",
        mailer="/bin/true",
    )
    site.run(SGE_LIB / "spoolinit", "berkeleydb", "libspoolb", root / "spooldb", "init")
    for what, source in {
        "configuration": site.write("global", configuration),
        "complexes": SGE_SHARE / "util/resources/centry",
        "usersets": SGE_SHARE / "util/resources/usersets",
        "managers": "root",
    }.items():
        site.run(SGE_LIB / "spooldefaults", what, source)


def start_sge(site):
    master, executor = free_ports()
    site.variables = {
        "SGE_ROOT": str(site.folder),
        "SGE_CELL": "default",
        "SGE_QMASTER_PORT": master,
        "SGE_EXECD_PORT": executor,
    }
    lay_out_sge(site)
    site.start("sge_qmaster")
    site.wait_for(lambda: site.run("qconf", "-sh", check=False).returncode == 0, "sge_qmaster")
    site.run("qconf", "-as", "localhost")
    quick = {"schedule_interval": "0:0:1", "job_load_adjustments": "NONE", "schedd_job_info": "true"}
    quick["queue_sort_method"] = "seqno"  # a job that names no queue goes to the first
    site.run("qconf", "-Msconf", site.write("scheduler", edited(site.run("qconf", "-ssconf").stdout, **quick)))
    environment = (
        f"pe_name smp\nslots {CPUS}\nuser_lists NONE\nxuser_lists NONE\nstart_proc_args NONE\nstop_proc_args NONE\n"
        "allocation_rule $pe_slots\ncontrol_slaves FALSE\njob_is_first_task TRUE\nurgency_slots min\n"
        "accounting_summary FALSE\nqsort_args NONE\n"
    )
    site.run("qconf", "-Ap", site.write("smp", environment))
    site.start("sge_execd")
    template = site.run("qconf", "-sq").stdout
    for number, (name, limit) in enumerate(QUEUES.items()):
        values = {"hostlist": "localhost", "slots": CPUS, "load_thresholds": "NONE", "pe_list": "smp", "h_rt": limit}
        site.run("qconf", "-Aq", site.write("queue", edited(template, qname=name, seq_no=number, **values)))
    site.wait_for(lambda: "@" not in site.run("qstat", "-f", "-qs", "u").stdout, "sge_execd")
    site.end_jobs_on_exit(("qdel", "-u", "root"), ("qstat",))


def become_login_host(site):
    # The os module has unshare only from Python 3.12 on.
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        print(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}", file=sys.stderr)
        sys.exit(CANNOT_RUN)
    steps = ["link set lo up"]
    for name, network in NETWORKS.items():
        steps += [f"link add {name} up type bridge", f"address add {network}.100/24 dev {name}"]
    # A bridge with no port does not count as running.
    steps += ["link add outside up master wan0 type veth peer name world", "link set world up"]
    site.run("ip", "-batch", site.write("login.ip", "\n".join(steps)))
    (site.folder / "local").mkdir()
    site.variables |= {"QUEUE_NETWORK": f"/proc/{os.getpid()}/ns/net", "QUEUE_LOCAL_FOLDER": str(site.folder / "local")}


def start_compute_host(site, number):
    name, inside, outside = f"node{number}", ["link set lo up"], []
    script = """
        hostname "$0" && mount -t tmpfs local "$QUEUE_LOCAL_FOLDER" && touch "$1.made"
        until [ -e "$1.wired" ]; do sleep 0.05; done
        ip -batch "$1.ip" && exec slurmd -D -N "$0"
    """
    host = site.start("unshare", "--net", "--uts", "--mount", "sh", "-c", script, name, site.folder / name)
    site.wait_for((site.folder / f"{name}.made").exists, name)
    for link in ("eth0", "ib0"):
        outside.append(f"link add {name}-{link} up master {link} type veth peer name {link} netns {host.pid}")
        inside += [f"address add {NETWORKS[link]}.{number}/24 dev {link}", f"link set {link} up"]
    site.run("ip", "-batch", site.write("wires.ip", "\n".join(outside)))
    site.write(f"{name}.ip", "\n".join(inside))
    site.write(f"{name}.wired", "")


def slurm_hosts(site, count):
    """The lines of slurm.conf that say where things run."""
    host, size = socket.gethostname().partition(".")[0], f"CPUs={CPUS} RealMemory=262144"
    if not count:
        return [
            f"SlurmctldHost={host}(127.0.0.1)",
            "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny",
            f"NodeName={host} NodeAddr=127.0.0.1 {size}",
        ]
    for number in range(GPUS):
        os.mknod(site.folder / f"gpu{number}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
    site.write("gres.conf", f"Name=gpu File={site.folder}/gpu[0-{GPUS - 1}]\n")
    network = NETWORKS["eth0"]
    nodes = [f"NodeName=node{n} NodeAddr={network}.{n} {size} Gres=gpu:{GPUS}" for n in range(1, count + 1)]
    return [f"SlurmctldHost={host}({network}.100)", "GresTypes=gpu", *nodes]


def start_slurm(site, hosts=0):
    if hosts:
        become_login_host(site)
    root, (controller, node) = site.folder, free_ports()
    key = site.write("munge.key", os.urandom(64).hex())
    key.chmod(0o600)
    files = {"socket": "munge.socket", "key-file": key.name, "pid-file": "munge.pid", "seed-file": "munge.seed"}
    site.start("munged", "--foreground", *(f"--{option}={root / name}" for option, name in files.items()))
    site.wait_for((root / "munge.socket").exists, "munged")
    settings = f"""
        ClusterName=private
        SlurmctldPort={controller}
        SlurmdPort={node}
        SlurmUser=root
        AuthInfo=socket={root}/munge.socket
        StateSaveLocation={root}/state
        SlurmdSpoolDir={root}/spool-%n
        SlurmctldPidFile={root}/slurmctld.pid
        SlurmdPidFile={root}/slurmd-%n.pid
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        MpiDefault=none
        MailProg=/bin/true
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU_Memory
        DefMemPerCPU=1024
        SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
        SlurmdParameters=config_overrides
        KillWait=5
        ReturnToService=2
        PartitionName=DEFAULT Nodes=ALL
    """
    lines = [*slurm_hosts(site, hosts), *(line.strip() for line in settings.splitlines())]
    for number, (name, limit) in enumerate(QUEUES.items()):
        lines.append(f"PartitionName={name} MaxTime={limit} Default={'NO' if number else 'YES'}")
    site.variables |= {"SLURM_CONF": str(site.write("slurm.conf", "\n".join([*lines, ""])))}
    site.start("slurmctld", "-D")
    for number in range(1, hosts + 1):
        start_compute_host(site, number)
    if not hosts:
        site.start("slurmd", "-D", "-N", socket.gethostname().partition(".")[0])
    site.wait_for(lambda: site.run("sinfo", "-h", "-o", "%T", check=False).stdout.split() == ["idle"], "slurmd")
    site.end_jobs_on_exit(("scancel", "--user=root"), ("squeue", "--noheader"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("queue", choices=NEEDS)
    parser.add_argument("command", nargs="*")
    parser.add_argument("--hosts", type=int, default=0, choices=range(10), metavar="N", help="Slurm only, up to 9")
    options = parser.parse_intermixed_args()
    if options.hosts and options.queue != "slurm":
        parser.error("--hosts is for slurm")
    os.environ["PATH"] += os.pathsep + "/usr/sbin"
    programs, packages = NEEDS[options.queue]
    if options.hosts:
        programs, packages = (*programs, "ip", "unshare"), f"{packages} iproute2"
    if not all(map(shutil.which, programs)) or os.geteuid() != 0:
        print(f"a private {options.queue} needs root and Debian's {packages}", file=sys.stderr)
        return CANNOT_RUN
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(0))
    with ExitStack() as stack:
        site = Site(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=f"{options.queue}-"))), stack)
        site.folder.chmod(0o755)  # munged insists that its socket can be reached
        if options.queue == "sge":
            start_sge(site)
        else:
            start_slurm(site, options.hosts)
        if options.command:
            signal.signal(signal.SIGINT, lambda *_: None)  # the command has it too, and needs the queue as it ends
            return subprocess.run(options.command, env=os.environ | site.variables).returncode
        print(shlex.join(["export", *(f"{name}={value}" for name, value in site.variables.items())]), flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    sys.exit(main())
