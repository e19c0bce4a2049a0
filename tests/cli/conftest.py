import sys
from types import SimpleNamespace

import pytest

from autoscaler.cli import main


@pytest.fixture
def cli(monkeypatch, capsys):
    """The command in this process, which is a hundred times quicker than one of its own."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["autoscaler", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code or 0, out=out, err=err)

    return run
