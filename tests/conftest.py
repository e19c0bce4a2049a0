import gc
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Set before anything imports boto3 or moto, and inherited by every process that a test starts.
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION="true",
    MOTO_ENABLE_AMI_VALIDATION="true",
    RAY_USAGE_STATS_ENABLED="0",
)
for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AUTOSCALER_ADDRESS", "AUTOSCALER_TOKEN", "AUTOSCALER_CA_FILE"):
    os.environ.pop(name, None)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# With every engine and moto imported, Python's default thresholds spend a quarter of the time looking for cycles.
_USUAL_THRESHOLD, _HIGH_THRESHOLD = gc.get_threshold()[0], 100_000
gc.set_threshold(_HIGH_THRESHOLD)


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_setup(item):
    """A real engine frees a result only once the last reference to it has been collected."""
    gc.set_threshold(_USUAL_THRESHOLD if item.get_closest_marker("engine") else _HIGH_THRESHOLD)


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """No test finds the user's own loop, state or cache."""
    home = Path(tempfile.mkdtemp(prefix="home", dir=tmp_path_factory.getbasetemp()))  # `mktemp` lists all earlier ones
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
