"""The record of a `welt predict`, inside the CAS that it wrote.

INCEpTION drops unknown types from an upload. DKPro's key-value type is in every project's type system, so it stays.
"""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import msgspec
from cassis import TypeSystem

from recommender.documents import ModelOutput
from recommender.uima.xmi import Xmi

_TYPE = "de.tudarmstadt.ukp.dkpro.core.api.metadata.type.MetaDataStringField"
_KEY = "welt.model_output"


@cache
def build_marker_types() -> TypeSystem:
    types = TypeSystem()
    marker_type = types.create_type(_TYPE)
    for feature in ("key", "value"):
        types.create_feature(marker_type, feature, "uima.cas.String")
    return types


def write_output_markers(xmi: Xmi, outputs: Iterable[ModelOutput]) -> None:
    existing = read_output_markers(xmi)
    for output in outputs:
        if output not in existing:
            xmi.add(_TYPE, {"key": _KEY, "value": msgspec.json.encode(output).decode()}, (0, 0))


def read_output_markers(xmi: Xmi) -> tuple[ModelOutput, ...]:
    outputs = []
    for _, element in xmi.select({_TYPE}):
        if element.get("key") == _KEY:
            with suppress(msgspec.DecodeError, RecursionError):  # An annotator could not repair it in INCEpTION.
                outputs.append(msgspec.json.decode(element.get("value", ""), type=ModelOutput))
    return tuple(outputs)
