"""Sets up the log on standard error, as text or as JSON."""

import json
import logging
import sys
from datetime import UTC, datetime
from enum import StrEnum

from autoscaler.cli.terminal import printable


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if event := getattr(record, "event", None):
            entry.update(kind=event.kind, subject=event.subject)
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def log_to_stderr(log_format: LogFormat = LogFormat.TEXT) -> logging.Logger:
    handler = logging.StreamHandler(sys.stderr)
    if log_format is LogFormat.JSON:
        handler.setFormatter(_JsonFormatter())
        # One line of a library's own would break a collector's parsing.
        logging.basicConfig(handlers=[handler], force=True)
        logging.captureWarnings(True)
    else:
        handler.setFormatter(_TextFormatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log = logging.getLogger("autoscaler")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    return log
