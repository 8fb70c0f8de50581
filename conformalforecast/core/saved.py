"""Objects that a file may hold, as plain data under a tag."""

from __future__ import annotations

import dataclasses
import dis
import hashlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, ClassVar

from conformalforecast.core.errors import InvalidInput, UnreadableFile

State = dict[str, Any]

_CUSTOM = "custom:"
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_CONSTANTS = (bool, int, float, str, tuple)
_NAMING_OPCODES = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
_CLASSES: list[type[Saved]] = []


class Saved:
    """A dataclass that files may hold. Loading builds these classes and no others."""

    TAG: ClassVar[str]
    """The name under which files know the class. Without one, they know it by its code."""

    def __init_subclass__(cls) -> None:
        _CLASSES.append(cls)

    def _saved_state(self) -> State:
        """By default the constructor's arguments, which suits classes whose fields are public."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields if field.init}

    @classmethod
    def _from_saved_state(cls, state: State, context: Any) -> Any:
        """`context` is what the file holds elsewhere, and so was left out of the state."""
        return cls(**state)


def to_plain(value: Any) -> Any:
    """The value with each `Saved` object turned into a dict that has a `$tag`."""
    if isinstance(value, Saved):
        kind = type(value)
        marks = {"$tag": _tag(kind)}
        if "TAG" not in vars(kind):
            marks |= {"$code": _fingerprint(kind), "$python": _PYTHON, "$module": kind.__module__}
        return marks | to_plain(value._saved_state())
    if isinstance(value, dict):
        if bad := [key for key in value if not isinstance(key, str) or key.startswith("$")]:
            raise InvalidInput(f"Cannot save the key {bad[0]!r}. Use text with no leading '$'.")
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [to_plain(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def from_plain(value: Any, context: Any = None) -> Any:
    """The reverse of `to_plain`."""
    if isinstance(value, (list, tuple)):
        return type(value)(from_plain(item, context) for item in value)
    if not isinstance(value, dict):
        return value
    state = {key: from_plain(item, context) for key, item in value.items() if key[:1] != "$"}
    return _class_of(value)._from_saved_state(state, context) if "$tag" in value else state


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("conformalforecast.")


def _tag(kind: type) -> str:
    # The prefix keeps a user's class from standing in for one of ours.
    return ("" if _is_ours(kind) else _CUSTOM) + vars(kind).get("TAG", kind.__name__)


def _class_of(saved: State) -> type[Saved]:
    """The newest class that has the tag, and either sets it itself or has the saved code."""
    name = saved["$tag"].removeprefix(_CUSTOM)
    named = [kind for kind in _CLASSES if _tag(kind) == saved["$tag"]]
    if not named:
        raise UnreadableFile(
            f"The file holds a {name!r}, which is not defined here. Import your own method's class "
            "before loading."
        )
    if saved.get("$python") == _PYTHON:
        matching = [kind for kind in named if _fingerprint(kind) == saved["$code"]]
    else:
        # Code cannot be compared across versions of Python, so the name must be unambiguous.
        matching = named if len(set(map(_fingerprint, named))) == 1 else []
    matching = matching or [kind for kind in named if "TAG" in vars(kind)]
    if not matching:
        raise UnreadableFile(
            f"The file holds a {name!r}, but no class of that name is certain to be the one that "
            f"was saved: its code has changed, or there are several. Set TAG = {name!r} in the "
            "class that should load it."
        )
    same_module = [kind for kind in matching if kind.__module__ == saved.get("$module")]
    return (same_module or matching)[-1]


def _fingerprint(kind: type) -> str:
    """A hash of what a user's class does. Comments, docstrings and layout do not enter it."""
    # The values of fields are in the file, so their defaults do not matter.
    fields = {field.name for field in dataclasses.fields(kind)}
    words: list[str] = []
    for own in kind.__mro__:
        if _is_ours(own) or own.__module__ in ("builtins", "abc"):
            continue
        # Of our classes only the parents' tags enter, which no later release changes.
        words += [vars(parent).get("TAG", "") for parent in own.__bases__ if _is_ours(parent)]
        for name, member in sorted(vars(own).items()):
            is_generated = name.startswith("__") and name != "__post_init__"
            if not is_generated and name not in fields:
                words += _words(member)
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


def _words(member: Any) -> Iterator[str]:
    """The names, constants and operators in a class's member."""
    for wrapped in ("fget", "func", "__func__"):  # Properties, and class and static methods.
        member = getattr(member, wrapped, member)
    if isinstance(member, FunctionType):
        yield member.__name__
        yield from _words((member.__code__, member.__defaults__))
        for cell in member.__closure__ or ():
            if isinstance(cell.cell_contents, _CONSTANTS):
                yield from _words(cell.cell_contents)
    elif isinstance(member, CodeType):
        for instruction in dis.get_instructions(member):
            if instruction.opname.startswith(("BINARY", "INPLACE", "UNARY")):
                yield instruction.opname + instruction.argrepr
            elif instruction.opcode in _NAMING_OPCODES:
                yield from _words(instruction.argval)
    elif isinstance(member, tuple):
        for item in member:
            yield from _words(item)
    elif isinstance(member, _CONSTANTS):
        yield repr(member)
