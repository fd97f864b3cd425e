"""The names of the architectures and weightings, for code that must not wait for torch."""

import re
from typing import Literal

Published = Literal["tagger", "conner", "spert", "aspert", "tablert-cnn"]
Architecture = Literal["span", Published]

JOINT = ("spert", "aspert", "tablert-cnn")
"""These learn relations together with spans."""

_VARIANTS = ("ner", "re", "nere", "pos-weight")
_WEIGHTING = re.compile(rf"(none|welt|ins|isns|ens)(?:(?<=ens):(0(?:\.\d{{1,9}})?))?(?:-({'|'.join(_VARIANTS)}))?")


def parse_weighting(name: str, model: str) -> tuple[str, str, float]:
    """The scheme, the variant and the beta of ENS. Raises a ValueError that says what to choose instead."""
    name = name.lower()
    if not (match := _WEIGHTING.fullmatch(f"welt-{name}" if name in _VARIANTS else name)):
        raise ValueError(
            f"there is no weighting {name!r}; choose none, welt, ins, isns, ens or ens:BETA, which for relations may "
            "end in -ner, -re, -nere or -pos-weight"
        )
    scheme, beta, variant = match.groups()
    if variant == "pos-weight" and model not in ("spert", "aspert"):
        raise ValueError(f"pos-weight needs SpERT's sigmoid for each relation; for {model}, choose {scheme}")
    if variant == "re" and model not in (*JOINT, "span"):
        raise ValueError(f"{name} weights relations alone, which {model} does not learn; choose {scheme}")
    return scheme, variant or "nere", float(beta or 0.9)
