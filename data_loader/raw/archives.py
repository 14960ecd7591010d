"""Zip, tar and 7z archives, read in memory and never unpacked to disk."""

import getpass
import os
import queue
import sys
import tarfile
import threading
import zipfile
from collections.abc import Callable, Iterator
from functools import cache
from typing import IO, Any

from ..files import DataError

SUFFIXES = (".zip", ".7z", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")
PASSWORD_VARIABLE = "GAITSET_PASSWORD"
ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD)
OTHER_METHODS = {9: "Deflate64, as Windows makes for large folders", 99: "AES encryption"}

type Wanted = Callable[[str, int], bool]  # of a member's name and size
type Members = tuple[list[str], Iterator[tuple[str, bytes]]]  # all wanted names at once, then their contents in turn


@cache
def password() -> str:
    if PASSWORD_VARIABLE in os.environ:
        return os.environ[PASSWORD_VARIABLE]
    if not sys.stdin or not sys.stdin.isatty():
        raise DataError(f"The archive needs a password. Set {PASSWORD_VARIABLE}, or run in a terminal to be asked.")
    return getpass.getpass("Password of the archives: ")


def read_zip(origin: str, file: IO[bytes], wanted: Wanted) -> Members:
    archive = zipfile.ZipFile(file)
    infos = {}
    for info in archive.infolist():
        name = info.filename
        if not info.flag_bits & 0x800:  # macOS writes UTF-8 without saying so
            name = info.orig_filename.encode("cp437").decode(errors="surrogateescape")
        if not info.is_dir() and wanted(name, info.file_size):
            infos[name] = info
            if info.compress_type not in ZIP_METHODS:
                method = OTHER_METHODS.get(info.compress_type, f"compression method {info.compress_type}")
                raise DataError(f"{origin} is a zip with {method}, which Python cannot read. Unpack it first.")

    def read(info: zipfile.ZipInfo) -> bytes:
        with archive.open(info, pwd=password().encode() if info.flag_bits & 1 else None) as member:
            return member.read(info.file_size + 1)

    return list(infos), ((name, read(info)) for name, info in infos.items())


def read_tar(origin: str, file: IO[bytes], wanted: Wanted) -> Members:
    archive: Any = tarfile.open(fileobj=file)  # noqa: SIM115
    places: dict[str, tuple[int, int]] = {}
    hidden: dict[str, tuple[int, int]] = {}
    while info := archive.next():
        archive.members.clear()  # or tarfile keeps a kilobyte for each
        place = (info.offset_data, info.size)
        if info.islnk():  # a second name for an earlier file
            place = places.get(info.linkname) or hidden[info.linkname]
        if info.isfile() or info.islnk():
            (places if wanted(info.name, place[1]) else hidden)[info.name] = place
    # tarfile takes a cut or damaged header for the end. A whole archive ends in zeros, and then its checksum.
    archive.fileobj.seek(archive.offset)
    end = archive.fileobj.read(2**24)
    if len(end) < 512 or end.strip(b"\0"):
        raise tarfile.ReadError("it is cut short")

    def read(offset: int, size: int) -> bytes:
        archive.fileobj.seek(offset)
        return bytes(archive.fileobj.read(size))

    return list(places), ((name, read(*places[name])) for name in sorted(places, key=places.__getitem__))


def read_7z(origin: str, file: IO[bytes], wanted: Wanted) -> Members:
    try:
        import py7zr
    except ImportError:
        raise DataError("Reading 7z archives needs py7zr. Run: pip install py7zr") from None
    try:
        locked = py7zr.SevenZipFile(file).needs_password()
    except py7zr.PasswordRequired:
        locked = True
    file.seek(0)
    archive = py7zr.SevenZipFile(file, password=password() if locked else None)
    sizes = {
        f.filename: f.uncompressed for f in archive.files if not f.is_directory and wanted(f.filename, f.uncompressed)
    }
    done: queue.Queue[tuple[str, bytes] | Exception | None] = queue.Queue(4)

    # py7zr pushes bytes at a writer, so it runs in a thread and hands over each member when it is whole.
    class Member(py7zr.io.NullIO):
        def __init__(self, name: str) -> None:
            self.name, self.data = name, bytearray()

        def write(self, data: bytes | bytearray) -> int:
            if self.name in sizes and data:
                self.data += data
                if len(self.data) == sizes[self.name]:
                    done.put((self.name, bytes(self.data)))
                    self.data = bytearray()
            return len(data)

    class Factory(py7zr.io.WriterFactory):
        def create(self, filename: str) -> Member:
            return Member(filename)

    def extract() -> None:
        try:
            archive.extractall(factory=Factory())
            done.put(None)
        except Exception as error:
            done.put(error)

    def contents() -> Iterator[tuple[str, bytes]]:
        yield from ((name, b"") for name, size in sizes.items() if not size)
        threading.Thread(target=extract, daemon=True).start()
        while item := done.get():
            if isinstance(item, Exception):
                raise item
            yield item

    return list(sizes), contents()


def read(name: str, file: IO[bytes], wanted: Wanted) -> Members:
    reader = {"zip": read_zip, "7z": read_7z}.get(name.lower().rpartition(".")[2], read_tar)
    return reader(name, file, wanted)
