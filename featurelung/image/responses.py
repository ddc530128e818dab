"""How an image says that it is a response map: in its units, such as "log2mm of hu"."""

from __future__ import annotations

_OF = " of "


def response_units(name: str, units: str) -> str:
    """Return the units of a named filter's response to an image."""
    return f"{name}{_OF}{units}"


def column_prefix(units: str) -> str:
    """Return the names of the maps behind these units, in the order applied, or nothing."""
    return "".join(f"{name}_" for name in reversed(units.split(_OF)[:-1]))
