"""Files that survive a kill, a full disk, a second run and a slip of the pen."""

import errno
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

type Settings = dict[str, Any]  # conf["data"] or conf["model"]; config.py gives each key's type

# How each kind of output begins.
KINDS = {
    "results": rb'\{\s*"title":\s*"[^"]*split ',
    "experiment": rb'\{\s*"[a-z-]+":\s*\{.*"paper":',
    "list of answers": rb'\[\s*\{\s*"probe":',
    "gallery": rb"PK.{28}version\.npy",
    "ONNX model": rb"\x08.\x12\x07pytorch",
    "plot": rb"\x89PNG.{,99}Software\0Matplotlib|%PDF.*/Producer \(Matplotlib",
    "contact sheet": rb"\x89PNG.{,99}Software\0GaitSet",
    "table of probes": rb'(\xef\xbb\xbf)?"probe","set",',
    "submission": rb'"?videoId',
    "LaTeX table": rb"% GaitSet: .*\\end\{tabular\}\s*\Z",
    "log": rb"[^\0]*(Kept [0-9,]+ frames|: (blank|unreadable|not in a|a photograph|a black figure))",
}


class DataError(ValueError):
    """A problem with the user's data or folders, worded for the user."""


def is_machines_fault(error: BaseException) -> bool:
    """Such as a lack of memory or a failing disk. Libraries report these in their own words."""
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # a damaged file can ask for a bad seek
        return True
    words = r"(?i)out of memory|insufficient memory|allocate|Error -4 while"
    return isinstance(error, MemoryError) or bool(re.search(words, str(error)))


@contextmanager
def parsing(verdict: Exception) -> Iterator[None]:
    """A damaged file can raise anything, and gets the `verdict`. A fault of the machine is never one."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        if is_machines_fault(error):
            raise error if isinstance(error, OSError) and error.errno else MemoryError() from None
        raise verdict from error


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10, whatever the padding and the case."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]{1,30})", name.casefold()))], name


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Write `path` whole or not at all."""
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        with open(path, "wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".partial")
    try:
        with open(draft, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        raise DataError(f"Could not write {path}: {error.strerror}. Mend that and run the command again.") from error
    finally:
        draft.unlink(missing_ok=True)


class Output:
    """A file that may replace only one of its own kind. Name it before the work, so that a refusal comes at once."""

    def __init__(self, path: Path, kind: str) -> None:
        self.path = path
        if path.is_dir():
            raise DataError(f"{path} is a folder. Name a file for the {kind}.")
        if path.is_file() and path.stat().st_size:
            with open(path, "rb") as file:
                if not re.match(KINDS[kind], file.read(2**22), re.DOTALL):
                    raise DataError(f"{path} is there already, and is no {kind} of ours. Choose another name.")

    def write(self, content: bytes) -> None:
        with atomic(self.path) as file:
            file.write(content)

    def write_json(self, content: object) -> None:
        self.write(json.dumps(content, allow_nan=False).encode() + b"\n")


@contextmanager
def locked(folder: Path, name: str = ".lock", wait: bool = False) -> Iterator[None]:
    """Keep other runs out of `folder`. The system frees the lock however this process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / name, "ab") as file:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(file.fileno(), msvcrt.LK_LOCK if wait else msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError, PermissionError:
            raise DataError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from None
        yield
