"""The SQLite file that holds whatever must survive a crash."""

import json
import sqlite3
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from autoscaler.control.migration import upgrade_from_1
from autoscaler.control.records import Event
from autoscaler.model.errors import AutoscalerError

FORMAT_VERSION = 2
EVENTS_KEPT = 20_000

Table = Literal["nodes", "launches", "requests", "sizes", "failures", "places", "losses", "facts", "costs", "usage"]
Change = tuple[Table, str, Any]  # a value of None deletes the row
T = TypeVar("T")

_SCHEMA = f"""
BEGIN;
CREATE TABLE records (kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, key));
CREATE TABLE events (
    id INTEGER PRIMARY KEY, at REAL NOT NULL, kind TEXT NOT NULL, subject TEXT NOT NULL, message TEXT NOT NULL,
    warning INTEGER NOT NULL, reason TEXT NOT NULL DEFAULT ''
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_UPSERT = "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET value = excluded.value"
_RECOVERY = "Move it aside and start with `autoscaler run --adopt`, which takes the fleet over from its tags."


class LedgerError(AutoscalerError):
    pass


class Ledger:
    """Safe to use from any thread. What `write` has returned from is on disk."""

    def __init__(self, path: Path | None = None) -> None:
        self.name = str(path or ":memory:")
        self._lock = threading.Lock()
        with self._translated("opened"):
            self._db = sqlite3.connect(self.name, check_same_thread=False, timeout=2)
            try:
                self._prepare()
            except BaseException:
                self._db.close()
                raise

    @classmethod
    def copy_of(cls, path: Path) -> Self:
        """In memory, so that nothing done to it reaches the file."""
        ledger = cls()
        if path.exists():
            ledger.name = str(path)
            with ledger._translated("opened"):
                # With no log beside it nobody has it open, and even a read-only connection would create one.
                mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
                with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)) as source:
                    source.backup(ledger._db)
                ledger._prepare()
        return ledger

    def _prepare(self) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise LedgerError(
                f"the ledger {self.name} has format {version}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade the autoscaler"
            )
        (verdict,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise self._corrupt(verdict.replace("\n", " "))
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        if not version:
            self._db.executescript(_SCHEMA)
        elif version == 1:
            with self._reading("nodes or sizes"):
                upgrade_from_1(self._db)

    def read(self, table: Table, restore: Callable[[str, Any], T]) -> dict[str, T]:
        """The table's rows, in the order in which they were first written."""
        with self._lock, self._translated("read"):
            rows = self._db.execute("SELECT key, value FROM records WHERE kind = ? ORDER BY rowid", (table,)).fetchall()
        with self._reading(table):
            return {key: restore(key, json.loads(value)) for key, value in rows}

    def fact(self, key: str) -> Any:
        return self.read("facts", lambda _, value: value).get(key)

    def owner(self) -> str:
        """The id that this ledger's instances carry."""
        owner = self.fact("owner")
        if owner is None:
            owner = uuid.uuid4().hex[:16]
            self.write([("facts", "owner", owner)])
        return str(owner)

    def write(self, changes: Iterable[Change] = (), events: Sequence[Event] = ()) -> None:
        """All of it or none."""
        rows = [(table, key, None if value is None else json.dumps(value)) for table, key, value in changes]
        with self._lock, self._translated("written"), self._db:
            for table, key, text in rows:
                if text is None:
                    self._db.execute("DELETE FROM records WHERE kind = ? AND key = ?", (table, key))
                else:
                    self._db.execute(_UPSERT, (table, key, text))
            if events:
                values = [event[:-1] for event in events]
                self._db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", values)
                self._db.execute("DELETE FROM events WHERE id <= (SELECT max(id) FROM events) - ?", (EVENTS_KEPT,))

    def events(self, limit: int = 100, after: int = 0, subject: str | None = None) -> list[Event]:
        """The newest `limit` events with an id above `after`, oldest first."""
        query = (
            "SELECT at, kind, subject, message, warning, reason, id FROM events "
            "WHERE id > ?1 AND (?2 IS NULL OR subject = ?2) ORDER BY id DESC LIMIT ?3"
        )
        with self._lock, self._translated("read"):
            rows = self._db.execute(query, (after, subject, limit)).fetchall()
        return [Event._make((*row[:4], bool(row[4]), *row[5:])) for row in reversed(rows)]

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _corrupt(self, cause: str) -> LedgerError:
        return LedgerError(f"the ledger {self.name} is corrupt ({cause}). {_RECOVERY}")

    @contextmanager
    def _reading(self, table: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self._corrupt(f"a row of {table} cannot be read: {error!r}") from None

    @contextmanager
    def _translated(self, verb: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise self._corrupt(str(error)) from None
            raise LedgerError(f"the ledger {self.name} cannot be {verb}: {error}") from None
