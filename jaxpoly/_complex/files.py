"""Writing a file so that it is there whole, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from jaxpoly._errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes take the file's place once they are all on disk. Its permissions stay."""
    target = path.resolve()
    draft = target.parent / f".{secrets.token_hex(8)}.part"
    try:
        overwrites = target.exists()
        if overwrites and not target.is_file():
            raise InputError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
        # The draft of a private file must not be readable by others even for a moment.
        opener = partial(os.open, mode=0o600 if overwrites else 0o666)
        with open(draft, "xb", opener=opener) as stream:
            if overwrites:
                _copy_permissions(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Any earlier file there is intact."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_permissions(source: Path, target: Path) -> None:
    """The group, the owner, the mode and any access lists, as far as the user and the file system allow."""
    status = source.stat()
    with suppress(OSError, AttributeError):  # only root may give a file away, and Windows has no chown
        os.chown(target, -1, status.st_gid)
        os.chown(target, status.st_uid, -1)
    with suppress(OSError):
        shutil.copystat(source, target)
