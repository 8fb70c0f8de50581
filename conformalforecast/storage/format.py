"""A file is a zip of one JSON document, NumPy arrays and a checksum. Loading runs no code from it."""

from __future__ import annotations

import hashlib
import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput, SaveConflict, UnreadableFile
from conformalforecast.storage.version_1 import upgrade

FORMAT = "conformalforecast"
VERSION = 2

_MANIFEST, _CHECKSUM = "manifest.json", "checksum.txt"


def write(state: dict[str, Any], path: str | os.PathLike[str], replacing: str | None) -> str:
    """Write beside the target and rename, so that a crash leaves the old file whole.

    With `replacing`, a file that is there must be of that edition. Returns the new one's edition.
    """
    arrays: list[Array] = []
    document = {"format": FORMAT, "version": VERSION, "state": _encode(state, arrays)}
    manifest = json.dumps(document).encode()
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
                archive.writestr(zipfile.ZipInfo(_CHECKSUM), _checksum(manifest, archive))
            file.flush()
            os.fsync(file.fileno())
        with FileLock(target.with_name(f".{target.name}.lock")):
            if replacing is not None and _edition_at(target) not in (replacing, None):
                raise SaveConflict(
                    f"{path} was saved by another writer after this calibrator last loaded or saved "
                    "it, and saving would drop that work. Load it again, repeat your calls on the "
                    "loaded calibrator, and save that. To drop the other's work, pass overwrite=True."
                )
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return _edition(archive)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], str]:
    """The state in a file of any version, as plain data of the current one, and its edition."""
    with open(path, "rb") as file, refusing_damage(path), zipfile.ZipFile(file) as archive:
        _check_sizes(archive, os.fstat(file.fileno()).st_size)
        manifest = archive.read(_MANIFEST)
        document = json.loads(manifest)
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if document["version"] > VERSION:
            raise UnreadableFile(
                f"{path} has format version {document['version']}, and this release reads up to "
                f"{VERSION}. Upgrade to a newer release."
            )
        is_first_version = document["version"] == 1
        if not is_first_version and archive.read(_CHECKSUM) != _checksum(manifest, archive):
            raise ValueError("its checksum does not match, so it was changed after it was saved")
        count = sum(name.endswith(".npy") for name in archive.namelist())
        arrays = {number: _read_array(archive, f"{number}.npy") for number in range(count)}
        state = (upgrade if is_first_version else _decode)(document["state"], arrays)
        return state, _edition(archive)


@contextmanager
def refusing_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    """Damaged bytes can make the zip, JSON and array parsers raise nearly anything."""
    try:
        yield
    except (UnreadableFile, MemoryError):
        raise
    except Exception as error:
        raise UnreadableFile(
            f"{path} is not a whole conformalforecast file. It is truncated, damaged or of "
            f"another kind: {error}"
        ) from error


def _edition(archive: zipfile.ZipFile) -> str:
    """It changes with the content. A file's time and size need not."""
    members = [(member.filename, member.file_size, member.CRC) for member in archive.infolist()]
    return hashlib.sha256(repr(members).encode()).hexdigest()


def _edition_at(path: Path) -> str | None:
    """None for a missing or broken file, which holds no one's work."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _edition(archive)
    except (FileNotFoundError, zipfile.BadZipFile):
        return None


def _checksum(manifest: bytes, archive: zipfile.ZipFile) -> bytes:
    """Over the manifest and each array's CRC-32, which `zipfile` checks as the array is read."""
    arrays = [member for member in archive.infolist() if member.filename.endswith(".npy")]
    lines = sorted(f"\n{member.filename} {member.file_size} {member.CRC}" for member in arrays)
    return hashlib.sha256(manifest + "".join(lines).encode()).hexdigest().encode()


def _encode(value: Any, arrays: list[Array]) -> Any:
    """JSON in which an object with one `$` key stands for what JSON lacks."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, (str, bool, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": str(value)}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"$labels": [_encode(item, arrays) for item in value]}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"$array": len(arrays) - 1}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {key: _encode(item, arrays) for key, item in value.items()}
    if isinstance(value, uuid.UUID):
        return {"$uuid": str(value)}
    raise InvalidInput(f"Cannot save a {type(value).__name__}. Use text or numbers for it.")


def _decode(value: Any, arrays: dict[int, Array]) -> Any:
    match value:
        case list():
            return [_decode(item, arrays) for item in value]
        case {"$array": number}:
            return arrays.pop(number)
        case {"$labels": items}:
            return np.fromiter(_decode(items, arrays), dtype=object)
        case {"$tuple": items}:
            return tuple(_decode(items, arrays))
        case {"$float": text}:
            return float(text)
        case {"$uuid": text}:
            return uuid.UUID(text)
        case dict():
            return {key: _decode(item, arrays) for key, item in value.items()}
    return value


def _check_sizes(archive: zipfile.ZipFile, file_size: int) -> None:
    """Nothing is compressed, so loading never takes much more memory than the file's size."""
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it has compressed members")
    if sum(member.file_size for member in members) > file_size:
        raise ValueError("it claims to hold more than its own size")


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"{name} claims the shape {shape}, which its size does not allow")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
