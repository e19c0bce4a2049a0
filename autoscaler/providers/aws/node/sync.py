"""Makes the disk match a list of files in the bucket. providers/aws/uploads.py writes the list."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import pwd
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .client import FOLDER, Client, Failure

_AT_ONCE = 8
_DRAFT = ".autoscaler-draft"


def _is_as_sent(path: str, entry: dict[str, Any], chunk_bytes: int) -> bool:
    if "chunks" not in entry:
        return not entry or os.path.islink(path)
    with open(path, "rb") as file:
        found = [hashlib.sha256(data).hexdigest() for data in iter(lambda: file.read(chunk_bytes), b"")]
    return bool(found == entry["chunks"])


def _set_aside(path: str) -> None:
    aside = f"{path}.before-{int(time.time())}"
    os.rename(path, aside)
    step = time.strftime("==> %Y-%m-%dT%H:%M:%SZ", time.gmtime())
    print(f"{step} warning: {path} was in the way of what was sent, and is now {aside}", file=sys.stderr, flush=True)


class Follower:
    def __init__(self, client: Client, name: str, user: str, home: str) -> None:
        """`home` stands for the `~` of the list's paths, and `user` owns what is written."""
        self._client, self._name, self._home = client, name, home
        account = pwd.getpwnam(user)
        self._owner = (account.pw_uid, account.pw_gid) if os.geteuid() == 0 else (-1, -1)
        self._record, self._etag = f"{FOLDER}/{name}.json", ""
        self.revision = ""

    def follow(self, patience: float) -> bool:
        """Whether the list is another than at the last call."""
        try:
            data, etag = self._client.get_with_etag(f"{self._name}/manifest.json", patience, self._etag)
        except Failure as error:
            if error.status in (304, 404):
                return False
            raise
        self._apply(json.loads(data))
        with open(self._record + _DRAFT, "wb") as file:
            file.write(data)
        os.replace(self._record + _DRAFT, self._record)
        before, self.revision, self._etag = self.revision, hashlib.sha256(data).hexdigest()[:16], etag
        return self.revision != before

    def _apply(self, manifest: dict[str, Any]) -> None:
        had: dict[str, Any] = {}
        with contextlib.suppress(OSError, ValueError), open(self._record) as file:
            had = json.load(file)["entries"]
        wanted = manifest["entries"]
        # Only what an earlier list brought, and is still as it was, is removed. So a job's own output stays.
        for name in sorted(had, reverse=True):
            if name not in wanted or had[name].keys() != wanted[name].keys():
                with contextlib.suppress(OSError):
                    if _is_as_sent(self._path(name), had[name], manifest["chunk_bytes"]):
                        (os.unlink if had[name] else os.rmdir)(self._path(name))
        changed = {
            self._path(name): entry
            for name, entry in sorted(wanted.items())
            if entry != had.get(name) or not os.path.lexists(self._path(name))
        }
        chunks = []
        for path, entry in changed.items():
            self._make_folder(os.path.dirname(path) if entry else path)
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(path + _DRAFT)
            if "link" in entry:
                os.symlink(entry["link"], path + _DRAFT)
            elif entry:
                os.close(os.open(path + _DRAFT, os.O_CREAT | os.O_EXCL, 0o600))
                chunks += [(path, at * manifest["chunk_bytes"], digest) for at, digest in enumerate(entry["chunks"])]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(lambda chunk: self._fetch(*chunk), chunks))
        # At the end and all together, so that a running worker hardly ever sees half of an edit.
        for path, entry in changed.items():
            if entry:
                if os.path.isdir(path) and not os.path.islink(path):
                    _set_aside(path)
                os.lchown(path + _DRAFT, *self._owner)
                if "mode" in entry:
                    os.chmod(path + _DRAFT, entry["mode"])
                os.replace(path + _DRAFT, path)

    def _fetch(self, path: str, offset: int, digest: str) -> None:
        data = self._client.get(f"{self._name}/chunks/{digest}")
        if hashlib.sha256(data).hexdigest() != digest:
            raise Failure(f"a part of {path} is not what was sent")
        with open(path + _DRAFT, "r+b") as file:
            file.seek(offset)
            file.write(data)

    def _make_folder(self, path: str) -> None:
        if not os.path.isdir(path):
            self._make_folder(os.path.dirname(path))
            if os.path.lexists(path):
                _set_aside(path)
            os.mkdir(path, 0o755)
            os.chown(path, *self._owner)

    def _path(self, name: str) -> str:
        return self._home + name[1:] if name.startswith("~") else name
