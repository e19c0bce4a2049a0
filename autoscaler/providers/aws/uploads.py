"""Sends a list of files to the bucket, in parts that are named by their contents. node/sync.py fetches them."""

import contextlib
import hashlib
import json
import os
import stat
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from autoscaler.client.discovery import make_private_folder
from autoscaler.control.ports.provider import ShowProgress
from autoscaler.model.errors import BadInput
from autoscaler.providers.aws.api import Json
from autoscaler.providers.aws.file_list import Found
from autoscaler.providers.aws.store import Store

CHUNK_BYTES = 8 * 2**20
_AT_ONCE = 6
_KEEP_UNUSED = 3600.0  # a node may still be fetching by an earlier list, and another `up` may be sending
_SETTLED_AFTER = 2 * 10**9  # nanoseconds: an edit within one step of the file system's clock would not show


@dataclass(frozen=True)
class Sent:
    revision: str
    new_bytes: int
    is_changed: bool


def listed_bytes(store: Store, name: str) -> int:
    return int((store.get_json(f"{name}/manifest.json") or {}).get("bytes", 0))


class Upload:
    def __init__(self, store: Store, name: str, progress: ShowProgress = lambda *_: None) -> None:
        self._store, self._name, self._progress = store, name, progress
        self._lock = threading.Lock()
        self._done = self._total = self._new_bytes = 0
        self._stored: dict[str, float] = {}

    def send(self, files: Mapping[str, Found | bytes]) -> Sent:
        """The list goes last, so a node sees all of an edit or none, wherever this is killed."""
        store, key = self._store, f"{self._name}/manifest.json"
        self._stored = {each["Name"]: each["LastModified"].timestamp() for each in store.list(f"{self._name}/chunks/")}
        digests = _Digests(store, self._name)
        entries = {target: self._entry(source, digests) for target, source in files.items()}
        self._send_chunks(files, entries)
        digests.keep({each: entries[target] for target, each in files.items() if isinstance(each, Found)})
        manifest = {"chunk_bytes": CHUNK_BYTES, "bytes": sum(map(_size, files.values())), "entries": entries}
        data, before = json.dumps(manifest, sort_keys=True).encode(), store.get(key)
        if data != before:
            store.put(key, data)
            self._prune([*entries.values(), *(json.loads(before)["entries"].values() if before else ())])
        return Sent(hashlib.sha256(data).hexdigest()[:16], self._new_bytes, data != before)

    def _entry(self, source: Found | bytes, digests: "_Digests") -> Json:
        """Its digests are empty where it has to be read."""
        unread = [""] * -(-_size(source) // CHUNK_BYTES)
        if isinstance(source, bytes):
            return {"chunks": unread, "mode": 0o644 if self._name != "head" else 0o600}
        mode = source.status.st_mode
        if not stat.S_ISREG(mode):
            return {"link": os.readlink(source.path)} if stat.S_ISLNK(mode) else {}
        known = [digest if digest in self._stored else "" for digest in digests.of(source)]
        return {"chunks": known or unread, "mode": mode & 0o777}

    def _send_chunks(self, files: Mapping[str, Found | bytes], entries: Mapping[str, Json]) -> None:
        jobs = [
            (files[target], entry["chunks"], index)
            for target, entry in entries.items()
            for index, digest in enumerate(entry.get("chunks", ()))
            if not digest
        ]
        self._total = sum(_length(source, index) for source, _, index in jobs)
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            for _ in pool.map(lambda job: self._send_chunk(*job), jobs):
                pass
        finally:
            pool.shutdown(cancel_futures=True)

    def _send_chunk(self, source: Found | bytes, digests: list[str], index: int) -> None:
        data = _read(source, index)
        digest = digests[index] = hashlib.sha256(data).hexdigest()
        with self._lock:
            is_new = digest not in self._stored
            self._stored.setdefault(digest, time.time())
        if is_new:
            self._store.put(f"{self._name}/chunks/{digest}", data)
        with self._lock:
            self._done += len(data)
            self._new_bytes += len(data) * is_new
            self._progress(self._name, self._done, self._total)

    def _prune(self, in_use: list[Json]) -> None:
        used, now = {digest for entry in in_use for digest in entry.get("chunks", ())}, time.time()
        unused = (digest for digest, at in self._stored.items() if digest not in used and now > at + _KEEP_UNUSED)
        self._store.delete(f"{self._name}/chunks/{digest}" for digest in unused)


def _size(source: Found | bytes) -> int:
    return len(source) if isinstance(source, bytes) else source.size


def _length(source: Found | bytes, index: int) -> int:
    return min(CHUNK_BYTES, _size(source) - index * CHUNK_BYTES)


def _read(source: Found | bytes, index: int) -> bytes:
    start, length = index * CHUNK_BYTES, _length(source, index)
    if isinstance(source, bytes):
        return source[start : start + length]
    try:
        with open(source.path, "rb") as file:
            file.seek(start)
            data = file.read(length)
    except OSError as error:
        raise BadInput(f"{source.path} cannot be read: {error.strerror}") from None
    if len(data) < length:
        raise BadInput(f"{source.path} became shorter while it was being sent; try again, or add it to files_exclude")
    return data


class _Digests:
    """Spares reading a file that has not changed. Losing them loses nothing."""

    def __init__(self, store: Store, name: str) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._path, self._started = home / "autoscaler" / f"{name}-{store.cluster_name}.json", time.time_ns()
        self._known: dict[str, list[str]] = {}
        with contextlib.suppress(OSError, ValueError, TypeError):
            self._known = dict(json.loads(self._path.read_bytes()))

    def of(self, file: Found) -> list[str]:
        return self._known.get(self._key(file), [])

    def keep(self, entries: Mapping[Found, Json]) -> None:
        kept = {
            self._key(file): entry["chunks"]
            for file, entry in entries.items()
            if "chunks" in entry and file.status.st_ctime_ns < self._started - _SETTLED_AFTER
        }
        if kept != self._known:
            with contextlib.suppress(OSError):
                make_private_folder(self._path.parent)
                draft = self._path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
                draft.write_text(json.dumps(kept))
                draft.replace(self._path)

    @staticmethod
    def _key(file: Found) -> str:
        status = file.status
        return f"{CHUNK_BYTES} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {file.path}"
