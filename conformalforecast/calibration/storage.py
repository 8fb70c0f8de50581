"""The file format: a zip of one JSON document and NumPy arrays. Loading runs no code from it."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import shutil
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from conformalforecast.core.arrays import Array
from conformalforecast.core.errors import InvalidInput, UnreadableFile
from conformalforecast.core.records import Saved

FORMAT = "conformalforecast"
VERSION = 1
_MANIFEST = "manifest.json"


def write(state: Saved, path: str | os.PathLike[str]) -> None:
    """Write beside the target and rename, so that a crash leaves the old file whole."""
    arrays: list[Array] = []
    manifest = json.dumps({"format": FORMAT, "version": VERSION, "state": _encode(state, arrays)})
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
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> Any:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check_sizes(archive, os.fstat(file.fileno()).st_size)
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["format"] != FORMAT:
                    raise ValueError(f"its format is {manifest['format']!r}")
                if manifest["version"] > VERSION:
                    raise UnreadableFile(
                        f"{path} has format version {manifest['version']}, and this release reads "
                        f"up to {VERSION}. Upgrade to a newer release."
                    )
                return _decode(manifest["state"], archive, set())
        except UnreadableFile:
            raise
        except (
            zipfile.BadZipFile, EOFError, OSError, LookupError, ValueError, TypeError,
            AttributeError, RuntimeError,
        ) as error:  # fmt: skip
            raise UnreadableFile(
                f"{path} is not a whole conformalforecast file. It is truncated, damaged or of "
                f"another kind: {error}"
            ) from error


def _encode(value: Any, arrays: list[Array]) -> Any:
    """JSON in which every object has one key, which says what it stands for."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, (str, bool, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"labels": [_encode(item, arrays) for item in value]}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, uuid.UUID):
        return {"uuid": str(value)}
    if dataclasses.is_dataclass(value) and isinstance(value, Saved):
        fields = {
            f.name: _encode(getattr(value, f.name), arrays) for f in dataclasses.fields(value)
        }
        return {value.saved_name(): fields}
    raise InvalidInput(f"Cannot save a {type(value).__name__}. Use text or numbers for it.")


def _decode(value: Any, archive: zipfile.ZipFile, seen: set[int]) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive, seen) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        if content in seen:
            raise ValueError(f"array {content} is listed twice")
        seen.add(content)
        return _read_array(archive, f"{content}.npy")
    if kind == "labels":
        return np.fromiter(_decode(content, archive, seen), dtype=object)
    if kind in ("float", "uuid", "tuple"):
        return {"float": float, "uuid": uuid.UUID, "tuple": tuple}[kind](
            _decode(content, archive, seen)
        )
    items = {key: _decode(item, archive, seen) for key, item in content.items()}
    if kind == "dict":
        return items
    if kind not in Saved.KNOWN:
        raise UnreadableFile(
            f"The file holds a {kind!r}, which is not defined here. Import your own method's class "
            "before loading."
        )
    return Saved.KNOWN[kind](**items)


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
