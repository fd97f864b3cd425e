"""How a head wants its text encoded."""

from msgspec import Struct


class Reading(Struct, frozen=True, omit_defaults=True):
    """The defaults are those of our own heads."""

    window: int = 220
    """The most word pieces that are encoded together."""
    packed: bool = True
    """Whether sentences share a window."""
    mixed: bool = True
    """Averages the middle layer and the last, of the lower two thirds. Otherwise it is the last of all layers."""
    layers: int | None = None
    """How many layers to keep instead."""
    summary: bool = False
    """Adds the vector of the opening marker, such as [CLS], as a row after the pieces."""
    attention: bool = False
    """Adds a column for each attention head: how much attention the piece concentrates on one other."""
