"""The files that settings are read from. Each is noted with a stamp, so that an edit to any of them can be noticed."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from pydantic import ValidationInfo

# None for a file that is not there.
type Stamp = tuple[int, ...] | None
type Stamps = dict[Path, Stamp]

_noted: ContextVar[Stamps] = ContextVar("noted")


def stamp(path: Path) -> Stamp:
    """Links are followed, so this changes when one is swapped, as Kubernetes does with a ConfigMap."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def noting(stamps: Stamps) -> Iterator[None]:
    token = _noted.set(stamps)
    try:
        yield
    finally:
        _noted.reset(token)


def note(path: Path) -> Stamp:
    return _noted.get({}).setdefault(path.absolute(), stamp(path))


def read_noted(path: Path) -> bytes:
    # The stamp comes first: an edit in between is then read again, not missed.
    note(path)
    return path.read_bytes()


def read_named(path: Path) -> bytes:
    """Read a file that a setting names. Raises ValueError with the cause."""
    try:
        return read_noted(path)
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from error


def config_folder(info: ValidationInfo) -> Path:
    """What a path in the settings is relative to."""
    folder: Path = (info.context or {}).get("folder", Path())
    return folder
