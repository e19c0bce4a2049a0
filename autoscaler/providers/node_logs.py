import contextlib
from collections.abc import Iterable
from pathlib import Path

LOGS_KEPT = 200


def prune_logs(of_ended_nodes: Iterable[Path]) -> None:
    """Keeps the newest. A failure here must not fail the termination that it follows."""
    with contextlib.suppress(OSError):
        for log in sorted(of_ended_nodes, key=lambda path: path.stat().st_mtime)[:-LOGS_KEPT]:
            log.unlink()
