"""A loop that starts while its config is being saved."""

import os

from autoscaler.config.load import parse_config
from autoscaler.config.watch import ConfigWatcher
from autoscaler.service.plugins import find_plugin

CUT = "available_instance_types:\n  s:\n    resources: {CPU: 1}\n"
WHOLE = CUT + "    max_workers: 2\n"


def started(folder, text, sleep, age=0):
    path = folder / "config.yaml"
    path.write_text(text)
    os.utime(path, (path.stat().st_mtime - age,) * 2)
    watcher = ConfigWatcher(path, lambda text: parse_config(text, path, find_plugin))
    watcher.resume(folder / "last", sleep)
    return watcher.current().types[0].max_workers


def test_it_waits_for_the_rest_of_a_file_that_has_just_lost_keys(tmp_path):
    assert started(tmp_path, WHOLE, None) == 2
    assert started(tmp_path, CUT, lambda _: (tmp_path / "config.yaml").write_text(WHOLE)) == 2


def test_it_waits_neither_for_an_old_edit_nor_for_one_that_loses_nothing(tmp_path):
    started(tmp_path, WHOLE, None)
    assert started(tmp_path, WHOLE.replace("2", "3"), None) == 3
    assert started(tmp_path, CUT, None, age=60) is None
