"""Filling in the parameters and attributes that a docstring inherits."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

_Documented = TypeVar("_Documented", bound=Callable[..., Any])

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
# An entry starts at the margin, and its description is indented.
_ENTRY = re.compile(r"^\S.*(?:\n(?: +.*)?$)*", re.MULTILINE)
_ORDER = ("", "Parameters", "Attributes")


def sections(docstring: str | None) -> dict[str, str]:
    """Split a numpydoc docstring by its headings. The summary's is empty."""
    summary, *rest = _HEADING.split(inspect.cleandoc(docstring or ""))
    return {"": summary, **dict(zip(rest[::2], rest[1::2], strict=True))}


def entries(section: str) -> dict[str, str]:
    """Return each name's entry in a list of parameters. `a, b : int` is the entry of both."""
    return {
        name.strip(" *"): entry.rstrip()
        for entry in _ENTRY.findall(section)
        for name in entry.partition("\n")[0].partition(" :")[0].split(",")
    }


def documented_like(source: Callable[..., Any]) -> Callable[[_Documented], _Documented]:
    """Give a function the descriptions of the parameters that it shares with another."""
    return lambda function: inherit_docs(function, [source])


def inherit_docs(target: _Documented, bases: Sequence[Any]) -> _Documented:
    """Add the entries that only the bases have, so that each is written once."""
    own, taken = sections(target.__doc__), inspect.signature(target).parameters
    for heading in _ORDER[1:]:
        found = entries(own.get(heading, ""))
        for base in bases:
            inherited = entries(sections(base.__doc__).get(heading, ""))
            found |= {name: text for name, text in inherited.items() if name not in found}
        if heading == "Parameters":
            found = {n: _with_default(text, taken) for n, text in found.items() if n in taken}
        kept = found.values()
        own[heading] = "\n".join(dict.fromkeys(kept))
    target.__doc__ = "\n\n".join(
        (f"{heading}\n{'-' * len(heading)}\n" if heading else "") + own[heading].strip()
        for heading in dict.fromkeys([*_ORDER, *own])
        if own[heading]
    )
    return target


def _with_default(entry: str, parameters: Mapping[str, inspect.Parameter]) -> str:
    """State the defaults as the signature has them, since a subclass may have others."""
    head, _, description = entry.partition("\n")
    head = head.partition(", default ")[0]
    names = [name.strip(" *") for name in head.partition(" :")[0].split(",")]
    defaults = [parameters[name].default for name in names if name in parameters]
    is_needless = head.endswith("optional") and all(default is None for default in defaults)
    if not is_needless and inspect.Parameter.empty not in defaults:
        shown = ", ".join(repr(default).replace("'", '"') for default in defaults)
        head = f"{head.removesuffix(', optional')}, default {shown}"
    return f"{head}\n{description}"
