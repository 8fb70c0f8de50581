"""Every public class, method and function has a whole docstring."""

import dataclasses
import inspect
import re

import pytest

import conformalforecast as cf
from conformalforecast import adapters, diagnostics, distributed, tabular
from conformalforecast.calibration.options import Options

EXPORTED = [getattr(m, name) for m in (cf, adapters, diagnostics, tabular) for name in m.__all__]
EXPORTED += [Options, distributed.conformalize]
CLASSES = [value for value in EXPORTED if inspect.isclass(value)]


def is_ours(value):
    return value.__module__.startswith("conformalforecast")


def members(kind):
    """Public methods and properties, each as the nearest class that documents it has it."""
    found = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        for name, member in vars(base).items():
            member = getattr(member, "__func__", member)
            is_code = inspect.isfunction(member) or inspect.isdatadescriptor(member)
            # scikit-learn adds a set_..._request of its own to each estimator.
            is_public = not name.startswith("_") and not name.endswith("_request")
            if is_public and (is_code or hasattr(member, "attrname")):
                found[name] = member if member.__doc__ else found.get(name, member)
    return found


MEMBERS = {m: f"{kind.__name__}.{name}" for kind in CLASSES for name, m in members(kind).items()}
FUNCTIONS = [value for value in (*EXPORTED, *MEMBERS) if inspect.isfunction(value)]


def undocumented(names, text):
    public = [name for name in names if name not in ("self", "cls") and not name.startswith("_")]
    return [name for name in public if not re.search(rf"^\s+\**{name}:", text, re.MULTILINE)]


@pytest.mark.parametrize("member", MEMBERS, ids=MEMBERS.get)
def test_members_are_documented(member):
    assert member.__doc__


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_functions_give_arguments_returns_and_an_example(function):
    text, signature = function.__doc__, inspect.signature(function)
    assert not undocumented(signature.parameters, text)
    assert "Returns:" in text or signature.return_annotation in (None, "None")
    assert ">>>" in text


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_classes_give_arguments_and_an_example(kind):
    assert ">>>" in kind.__doc__
    if dataclasses.is_dataclass(kind) or "__init__" in vars(kind):
        inherited = "\n".join(base.__doc__ or "" for base in kind.__mro__)
        assert not undocumented(inspect.signature(kind).parameters, inherited)
