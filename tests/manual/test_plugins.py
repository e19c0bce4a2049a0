"""The manual's examples of plug-ins work."""

import importlib
import re
from pathlib import Path

from autoscaler.service.plugins import read_config

ROOT = Path(__file__).parents[2]
MINIMAL = {"available_instance_types": {"m5.large": {"resources": {"CPU": 2}}}}


def test_the_plug_in_example_runs(tmp_path, monkeypatch):
    (example,) = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs/developing/architecture.md").read_text())
    (tmp_path / "my_queue.py").write_text(example)
    (metadata := tmp_path / "my_queue-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: my-queue\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[autoscaler.engines]\nmy-queue = my_queue\n")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "job").touch()
    choice = read_config({**MINIMAL, "engine": {"type": "my-queue", "folder": str(tmp_path)}}).engine
    engine = importlib.import_module("my_queue").create(choice.settings, None)
    assert [entry.count for entry in engine.observe().demand] == [1]
