"""Runs the engines' tests on the oldest, a middle and the newest versions of Ray, Dask, Luigi and Python.

usage: python tools/test_versions.py [ROW...] [--engine NAME]... [--install-only] [-- PYTEST ARGUMENT...]

The rows are in tools/versions.toml. With no --engine, arguments for pytest choose among all tests, as in
`newest -- tests/cli`. A Python that is not on the PATH comes from conda-forge, through micromamba. The environments are
kept in $AUTOSCALER_VERSIONS_CACHE, or else in autoscaler-versions in the user's cache folder.
"""

import argparse
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

TOOLS = Path(__file__).resolve().parent
PROJECT = TOOLS.parent
PINS = tomllib.loads((TOOLS / "versions.toml").read_text())
CACHE = Path(
    os.environ.get("AUTOSCALER_VERSIONS_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "autoscaler-versions"
).resolve()
ENGINES = {
    "ray": ["tests/engines/ray", "tests/tune"],
    "dask": ["tests/engines/dask", "tests/dask"],
    "luigi": ["tests/engines/luigi"],
}
EXTRAS = ",".join((*ENGINES, "test", "dev"))


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(done.args)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")


def succeeds(*command):
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def find_uv():
    """uv links packages from its cache, so a second environment takes seconds where pip takes minutes."""
    folder = CACHE / f"uv-{PINS['uv']}"
    if not succeeds(folder / "bin/uv", "--version"):
        run(sys.executable, "-m", "venv", "--clear", folder)
        run(folder / "bin/pip", "install", f"uv=={PINS['uv']}")
    return folder / "bin/uv"


def find_python(version):
    prefix = CACHE / f"python-{version}"
    # It is tried, since pyenv puts a name on the PATH for versions that it will not start.
    for python in (shutil.which(f"python{version}"), prefix / "bin/python"):
        if python and succeeds(python, "-c", "import ssl"):
            return python
    if not shutil.which("micromamba"):
        sys.exit(f"Python {version} is needed: put python{version} or micromamba on the PATH")
    shutil.rmtree(prefix, ignore_errors=True)
    places = ("--root-prefix", CACHE / "micromamba", "--prefix", prefix)
    run(
        "micromamba", "create", "--yes", *places, "--override-channels", "--channel", "conda-forge", f"python={version}"
    )
    return prefix / "bin/python"


def constraints(packages):
    usual = (TOOLS / "constraints.txt").read_text().splitlines()
    kept = [line for line in usual if line.partition("==")[0] not in packages]
    return "\n".join([*kept, *(f"{name}=={version}" for name, version in packages.items()), ""])


def install(name):
    """Returns the row's environment. Each checkout has its own, as the project is installed in it as editable."""
    row = PINS["rows"][name]
    venv = CACHE / f"{name}-{row['python']}-{hashlib.sha256(bytes(PROJECT)).hexdigest()[:8]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        uv = find_uv(), "--cache-dir", CACHE / "downloads"
        if not succeeds(venv / "bin/python", "-c", ""):
            run(*uv, "venv", "--clear", "--python", find_python(row["python"]), venv)
        (venv / "constraints.txt").write_text(constraints(row["packages"]))
        wanted = "--constraint", venv / "constraints.txt", "--editable", f"{PROJECT}[{EXTRAS}]", "pip", *row["packages"]
        run(*uv, "pip", "install", "--exact", "--python", venv / "bin/python", *wanted)
    return venv


def passes(venv, arguments):
    environment = os.environ | {"PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    # uv compiles nothing, so each process of a test would compile all that it imports.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    private = [TOOLS / "private-network"] if succeeds(TOOLS / "private-network", "true") else []
    command = [*private, venv / "bin/pytest", "--quiet", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=PROJECT, env=environment).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(PINS['rows'])}; all by default")
    parser.add_argument("--engine", action="append", choices=ENGINES, help="only this engine's tests")
    parser.add_argument("--install-only", action="store_true", help="make the environments, and print their paths")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, for_pytest = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    if unknown := [name for name in options.rows if name not in PINS["rows"]]:
        parser.error(f"no row {unknown[0]}; there are {', '.join(PINS['rows'])}")
    suites = {engine: [*ENGINES[engine], *for_pytest] for engine in options.engine or ENGINES}
    if for_pytest and not options.engine:
        suites = {" ".join(for_pytest): for_pytest}

    results = []
    for name in options.rows or PINS["rows"]:
        venv = install(name)
        if options.install_only:
            print(venv)
            continue
        for title, arguments in suites.items():
            started = time.monotonic()
            results.append((name, title, passes(venv, arguments), time.monotonic() - started))
    for name, title, has_passed, seconds in results:
        print(f"{name:8}{title:8} {'passed' if has_passed else 'FAILED'} in {seconds:.0f}s")
    sys.exit(not all(has_passed for _, _, has_passed, _ in results))


if __name__ == "__main__":
    main()
