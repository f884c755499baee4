"""The model file: a ZIP of one JSON header, NumPy arrays and Arrow tables, with a checksum.

`docs/model-file.md` specifies it. Nothing in it is pickled, and nothing is compressed, so no
member can hold more than the file's own size.
"""

import hashlib
import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from nearkin.files.atomic import replacing

VERSION = 2

_HEADER = "nearkin.json"
_MARK = b"nearkin sha256 "
_DIGEST = 64
_NAME_AT = 30  # where a ZIP file names its first member


def write_archive(path: str | os.PathLike[str], contents: dict[str, Any]) -> None:
    """Save plain values, lists and dicts, in which arrays and bytes become members."""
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

    header = json.dumps({"version": VERSION, **contents}, default=refer)
    with replacing(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = _MARK + b"0" * _DIGEST
            archive.writestr(zipfile.ZipInfo(_HEADER), header)
            for name, value in members.items():
                with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                    if isinstance(value, np.ndarray):
                        npy.write_array(member, value, (1, 0), allow_pickle=False)
                    else:
                        member.write(value)
        digest = _digest(file)
        file.write(digest)


def is_archive(path: str | os.PathLike[str]) -> bool:
    """Tell whether a file starts as a model file does."""
    with open(path, "rb") as file:
        return starts_as_archive(file)


@contextmanager
def read_archive(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Yield the contents. Within the block, any sign that they do not fit together is named."""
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
        if _digest(file) != file.read():
            raise ValueError(f"{path} was altered or damaged: its checksum does not match.")
        with _malformed(path):
            archive = zipfile.ZipFile(file)
            entries = archive.infolist()
            if any(e.compress_type for e in entries) or sum(e.file_size for e in entries) > size:
                raise ValueError("its members declare more bytes than it has")
            text = archive.read(_HEADER)
            version = int(json.loads(text)["version"])
        if version > VERSION:
            raise ValueError(
                f"{path} has format version {version}, from a newer nearkin; this one reads up "
                f"to version {VERSION}. Upgrade nearkin."
            )
        unread = set(archive.namelist())

        def fetch(value: dict[str, Any]) -> Any:
            if value.keys() != {"$member"}:
                return value
            unread.remove(value["$member"])  # each is read once, or sizes could multiply
            return _read_member(archive, value["$member"])

        with _malformed(path):
            yield json.loads(text, object_hook=fetch)


@contextmanager
def _malformed(path: str | os.PathLike[str]) -> Iterator[None]:
    problems = ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError
    try:
        yield
    except (*problems, EOFError, zipfile.BadZipFile) as error:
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


def _read_member(archive: zipfile.ZipFile, name: str) -> Any:
    if not name.endswith(".npy"):
        return archive.read(name)
    with archive.open(name) as member:
        npy.read_magic(member)
        shape, _, dtype = npy.read_array_header_1_0(member)
        declared = math.prod(shape) * dtype.itemsize
        if dtype.kind not in "biuf" or declared != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"{name} declares a size or a type that it does not have")
    with archive.open(name) as member:
        return npy.read_array(member, allow_pickle=False)
