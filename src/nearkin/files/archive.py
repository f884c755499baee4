"""The model file: a ZIP of one JSON header, NumPy arrays and Arrow tables, with a checksum.

`docs/model-file.md` specifies it. Nothing in it is pickled, and nothing is compressed, so no
member can hold more than the file's own size. Each array starts on a cache line, so that it can be
used where it lies in a memory map.
"""

import hashlib
import json
import math
import mmap
import os
import struct
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from nearkin.arrays import Array, aligned_empty
from nearkin.files.atomic import replacing
from nearkin.memory import check_fits

VERSION = 2

_HEADER = "nearkin.json"
_MARK = b"nearkin sha256 "
_DIGEST = 64
_NAME_AT = 30  # where a ZIP file names its first member
_ALIGNMENT = 64  # NumPy pads its own header to this too
_PADDING_FIELD = 0xD935  # the extra field that Android's zipalign uses
_ZIP64_FIELD_BYTES = 20
_PROBLEMS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    EOFError,
    SyntaxError,
    tokenize.TokenError,
    struct.error,
    zipfile.BadZipFile,
)


def write_archive(
    path: str | os.PathLike[str], contents: dict[str, Any], *, mappable: bool = False
) -> None:
    """Save plain values, lists and dicts, in which arrays and bytes become members.

    Contents are `mappable` if their reader checks all that it must in order to do without the
    checksum.
    """
    members: dict[str, Any] = {}

    def refer(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray | memoryview):
            raise ValueError(
                f"A model file holds no code or objects, so {value!r} cannot be saved in one."
            )
        name = f"{len(members)}.{'npy' if isinstance(value, np.ndarray) else 'arrow'}"
        members[name] = value
        return {"$member": name}

    header = json.dumps({"version": VERSION, "mappable": mappable, **contents}, default=refer)
    with replacing(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = _MARK + b"0" * _DIGEST
            archive.writestr(zipfile.ZipInfo(_HEADER), header)
            for name, value in members.items():
                with archive.open(
                    _aligned_entry(name, file.tell()), "w", force_zip64=True
                ) as member:
                    if isinstance(value, np.ndarray):
                        npy.write_array(member, value, (1, 0), allow_pickle=False)
                    else:
                        member.write(value)
        digest = _digest(file)
        file.write(digest)


def _aligned_entry(name: str, offset: int) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    padding = -(offset + _NAME_AT + len(name) + _ZIP64_FIELD_BYTES + 6) % _ALIGNMENT
    entry.extra = struct.pack("<3H", _PADDING_FIELD, padding + 2, _ALIGNMENT) + bytes(padding)
    return entry


def is_archive(path: str | os.PathLike[str]) -> bool:
    """Tell whether a file starts as a model file does."""
    with open(path, "rb") as file:
        return starts_as_archive(file)


@contextmanager
def read_archive(path: str | os.PathLike[str], *, mapped: bool = False) -> Iterator[dict[str, Any]]:
    """Yield the contents. Within the block, any sign that they do not fit together is named.

    If they are to be `mapped`, and their key `mappable` is true, arrays are read-only views of the
    file, and its checksum is not verified.
    """
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size < _NAME_AT + len(_HEADER):
            raise ValueError(
                f"{path} is truncated, or not a nearkin model file: it has {size} bytes."
            )
        started = starts_as_archive(file)
        file.seek(max(size - len(_MARK) - _DIGEST, 0))
        ended = file.read(len(_MARK)) == _MARK
        if not ended:
            problem = "truncated, or its end was altered" if started else "not a nearkin model file"
            raise ValueError(f"{path} is {problem}.")
        mapped = mapped and _is_mappable(file)
        if not mapped:
            advice = "Open an index with mmap=True, which leaves it on disk."
            check_fits(size, f"Loading {path}", advice)
            if _digest(file) != file.read():
                raise ValueError(f"{path} was altered or damaged: its checksum does not match.")
        with _malformed(path):
            archive = _open_zip(file)
            text = archive.read(_HEADER)
            version = int(json.loads(text)["version"])
        if version > VERSION:
            raise ValueError(
                f"{path} has format version {version}, from a newer nearkin; this one reads up "
                f"to version {VERSION}. Upgrade nearkin."
            )
        unread = set(archive.namelist())
        view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if mapped else None

        def fetch(value: dict[str, Any]) -> Any:
            if value.keys() != {"$member"}:
                return value
            unread.remove(value["$member"])  # each is read once, or sizes could multiply
            if not value["$member"].endswith(".npy"):
                return archive.read(value["$member"])
            return _read_array(file, archive.getinfo(value["$member"]), view)

        with _malformed(path):
            yield json.loads(text, object_hook=fetch)


def _open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    size, archive = file.seek(0, os.SEEK_END), zipfile.ZipFile(file)
    entries = archive.infolist()
    if any(e.compress_type for e in entries) or sum(e.file_size for e in entries) > size:
        raise ValueError("its members declare more bytes than it has")
    if not all(0 <= entry.header_offset < size for entry in entries):
        raise ValueError("its members lie outside it")
    return archive


def _is_mappable(file: IO[bytes]) -> bool:
    """The header has a CRC of its own. If that fails, the checksum will name the damage."""
    try:
        return json.loads(_open_zip(file).read(_HEADER))["mappable"] is True
    except _PROBLEMS:
        return False


@contextmanager
def _malformed(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except _PROBLEMS as error:
        raise ValueError(f"{path} is a malformed model file: {error}") from error


def starts_as_archive(file: IO[bytes]) -> bool:
    file.seek(0)
    start = file.read(_NAME_AT + len(_HEADER))
    return start.startswith(b"PK\3\4") and start.endswith(_HEADER.encode())


def _digest(file: IO[bytes]) -> bytes:
    """Hash all before the checksum's own place, and leave the file there."""
    remaining, digest = file.seek(0, os.SEEK_END) - _DIGEST, hashlib.sha256()
    file.seek(0)
    while remaining > 0 and (block := file.read(min(remaining, 1 << 20))):
        digest.update(block)
        remaining -= len(block)
    return digest.hexdigest().encode()


def _read_array(file: IO[bytes], entry: zipfile.ZipInfo, view: mmap.mmap | None) -> Array:
    """Find an array's bytes in the file, and copy them, or take them from its `view`."""
    file.seek(entry.header_offset + _NAME_AT - 4)
    start = file.seek(sum(struct.unpack("<2H", file.read(4))), os.SEEK_CUR)  # past name and extras
    npy.read_magic(file)
    shape, by_column, dtype = npy.read_array_header_1_0(file)
    count, offset = math.prod(shape), file.tell()
    if dtype.kind not in "biuf" or count * dtype.itemsize != entry.file_size - (offset - start):
        raise ValueError(f"{entry.filename} declares a size or a type that it does not have")
    if view is not None:
        values = np.frombuffer(view, dtype, count, offset)
    else:
        values = aligned_empty((count,), dtype)
        if file.readinto(values.view(np.uint8)) != values.nbytes:  # type: ignore[attr-defined]
            raise EOFError(f"{entry.filename} is cut short")
    return values.reshape(shape, order="F" if by_column else "C")
