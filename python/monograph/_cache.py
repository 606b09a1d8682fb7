"""Keeps compiled artifacts on disk.

An entry is written under another name and renamed into place, and starts with the hash of its
contents. So processes need no lock, and a damaged entry is only a miss.
"""

import contextlib
import hashlib
import os
import tempfile
import warnings
from pathlib import Path

_MAX_BYTES = 1 << 30
_SUFFIX = ".monograph-cache"
_DIGEST_BYTES = hashlib.sha256().digest_size


def _folder() -> Path:
    if chosen := os.environ.get("MONOGRAPH_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "monograph")


def _path(key: str) -> Path:
    return _folder() / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)


def get(key: str) -> bytes | None:
    try:
        entry = _path(key).read_bytes()
    except OSError:
        return None
    digest, data = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
    if hashlib.sha256(data).digest() != digest:
        return None
    with contextlib.suppress(OSError):
        os.utime(_path(key))
    return data


def put(key: str, data: bytes) -> None:
    try:
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_folder()) as scratch:
            draft = Path(scratch, "draft")
            draft.write_bytes(hashlib.sha256(data).digest() + data)
            draft.replace(_path(key))
    except OSError as error:
        warnings.warn(
            f"cannot cache the program ({error}); set MONOGRAPH_CACHE_DIR to a writable folder",
            stacklevel=2,
        )
        return
    # Another process may be removing the same entries.
    with contextlib.suppress(OSError):
        _remove_least_recently_used()


def _remove_least_recently_used() -> None:
    entries = [(path.stat(), path) for path in _folder().glob(f"*{_SUFFIX}")]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        total += status.st_size
        if total > _MAX_BYTES:
            path.unlink()
