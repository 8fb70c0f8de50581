"""A hash of what a user's class does, by which a file tells it from another of the same name."""

from __future__ import annotations

import dis
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import numpy as np

# These differ with the layout of the source, or between a notebook cell and a module.
_INCIDENTAL_OPERATIONS = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


def fingerprint(classes: Iterable[type], parents: Iterable[str]) -> str:
    """Over the members of these classes and the names of their other parents.

    Comments, docstrings and layout do not enter it. Nor do the defaults of fields, since a file
    holds their values.
    """
    words = list(parents)
    for kind in classes:
        annotations = getattr(kind, "__annotations__", {})
        for name, member in sorted(vars(kind).items()):
            is_field = name in annotations and "ClassVar" not in str(annotations[name])
            is_generated = name.startswith(("__", "_abc_")) and name != "__post_init__"
            if not (is_field or is_generated):
                words += [name, *_words(member, ())]
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


def _words(value: Any, outer: tuple[int, ...]) -> Iterator[str]:
    """What a value holds or does. `outer` has the ids of the values that it lies within."""
    if id(value) in outer:
        return
    parts = _parts(value)
    if parts is not None:
        for part in parts:
            yield from _words(part, (*outer, id(value)))
    elif value is None or isinstance(value, (int, float, str, bytes, np.generic)):
        yield str(value)
    else:
        # The text of other objects may hold an address, which differs from run to run.
        yield getattr(value, "__name__", type(value).__name__)


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, FunctionType):
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                parts.append(cell.cell_contents)
        return parts
    if isinstance(value, CodeType):
        return [
            # A method call is compiled in either of two ways.
            (step.opname.replace("METHOD", "ATTR"), None if step.opcode in _JUMPS else step.argval)
            for step in dis.get_instructions(value)
            if step.opname not in _INCIDENTAL_OPERATIONS
        ]
    if isinstance(value, (list, tuple, dict)):
        return list(value.items() if isinstance(value, dict) else value)
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=str)
    if isinstance(value, np.ndarray):
        return (
            value.tolist() if value.dtype == object else [hashlib.sha256(value.tobytes()).digest()]
        )
    # Properties, class and static methods, and decorators that are objects.
    wrapped = [getattr(value, name, None) for name in ("fget", "func", "__func__", "__wrapped__")]
    return [part for part in wrapped if isinstance(part, FunctionType)] or None
