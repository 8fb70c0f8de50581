"""Objects that a file may hold, as plain data under a tag."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from abc import ABC
from typing import Any, ClassVar

from conformalforecast.core.errors import InvalidInput, UnreadableFile
from conformalforecast.core.fingerprint import fingerprint

State = dict[str, Any]

_CUSTOM = "custom:"
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_CLASSES: dict[type[Saved], str] = {}
"""Each class, oldest first, with the fingerprint that it had when it was defined."""


class Saved:
    """A dataclass that files may hold. Loading builds these classes and no others."""

    TAG: ClassVar[str]
    """The name under which files know the class. Without one, they know it by its code."""
    KEYS: ClassVar[tuple[str, ...]] = ()
    """What files call the fields, in order, so that those can be renamed. By default their names."""

    def __init_subclass__(cls) -> None:
        own = [kind for kind in cls.__mro__ if not _is_ours(kind) and kind not in (ABC, object)]
        # Of our classes only the parents' tags enter, which no later release changes.
        parents = [_tag(parent) for kind in own for parent in kind.__bases__ if _is_ours(parent)]
        _CLASSES[cls] = fingerprint(own, parents)

    def _saved_state(self) -> State:
        """By default the dataclass's fields, which suits classes whose fields are public."""
        names = [field.name for field in dataclasses.fields(self)]  # type: ignore[arg-type]
        if self.KEYS:
            return {key: getattr(self, name) for key, name in zip(self.KEYS, names, strict=True)}
        declared = self.__dataclass_fields__  # type: ignore[attr-defined]
        if unknown := set(inspect.signature(type(self)).parameters) - set(declared):
            raise InvalidInput(
                f"Cannot save a {type(self).__name__}: {sorted(unknown)} are not fields. Make it a "
                "dataclass that holds its state in fields."
            )
        return {name: getattr(self, name) for name in names}

    @classmethod
    def _from_saved_state(cls, state: State, context: Any) -> Any:
        """`context` is what the file holds elsewhere, and so was left out of the state."""
        if cls.KEYS:
            return cls(*(state[key] for key in cls.KEYS))
        later = {field.name for field in dataclasses.fields(cls) if not field.init}  # type: ignore[arg-type]
        restored = cls(**{name: value for name, value in state.items() if name not in later})
        for name in later & set(state):
            object.__setattr__(restored, name, state[name])
        return restored


def to_plain(value: Any) -> Any:
    """The value with each `Saved` object turned into a dict that has a `$tag`."""
    if isinstance(value, Saved):
        kind = type(value)
        marks = {"$tag": _tag(kind)}
        if "TAG" not in vars(kind):
            marks |= {"$code": _CLASSES[kind], "$python": _PYTHON, "$module": kind.__module__}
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
    matching = []
    if saved.get("$python") == _PYTHON:
        matching = [kind for kind in named if _CLASSES[kind] == saved["$code"]]
    elif "$code" in saved and len({_CLASSES[kind] for kind in named}) == 1:
        # Code cannot be compared across versions of Python, so the name must be unambiguous.
        matching = named
    matching = matching or [kind for kind in named if "TAG" in vars(kind)]
    if not matching:
        raise UnreadableFile(
            f"The file holds a {name!r}, but no class of that name is certain to be the one that "
            "was saved: its code or its TAG has changed, or there are several. Set "
            f"TAG = {name!r} in the class that should load it."
        )
    same_module = [kind for kind in matching if kind.__module__ == saved.get("$module")]
    return (same_module or matching)[-1]
