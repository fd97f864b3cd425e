"""CAS files. Each format becomes an `Xmi`, so that a file is read by the same code as a request."""

import json
import re
import warnings
from typing import Any, NamedTuple

from cassis import TypeSystem, load_cas_from_json

from recommender.errors import WeltError
from recommender.uima.layers import is_structure, read_type_system
from recommender.uima.xmi import Xmi, xml_safe

_CONTROL_REFERENCE = re.compile(rb"&#(?:0*(?:[1-8]|1[124-9]|2[0-9]|3[01])|x0*(?:[1-8bcef]|1[0-9a-f]));", re.IGNORECASE)


class CasFile(NamedTuple):
    type_system: TypeSystem
    xmi: Xmi


def load_xmi(data: bytes, type_system: TypeSystem | None) -> CasFile:
    # XML 1.1 can hold control characters, which lxml refuses. INCEpTION sends a recommender spaces for them too.
    xmi = Xmi(_CONTROL_REFERENCE.sub(b" ", data))
    advice = "put its TypeSystem.xml beside it, name one with --type-system, or export it as UIMA CAS JSON"
    if type_system is None:
        raise WeltError(f"This XMI has no type system; {advice}.")
    known = {known.name for known in type_system.get_types(built_in=True)}
    if missing := sorted(name for name in xmi.type_names() - known if not is_structure(name)):
        raise WeltError(f"The type system lacks {missing[0]}, so it is not this file's; {advice}.")
    return CasFile(type_system, xmi)


def load_json_cas(data: bytes) -> CasFile:
    advice = 'export it from INCEpTION as "UIMA CAS JSON 0.4.0" or "UIMA CAS XMI"'
    try:
        content = json.loads(data, object_hook=_without_control_characters)
    except (ValueError, RecursionError) as error:
        raise WeltError(f"This is not valid JSON ({error}); {advice}.") from error
    if not isinstance(content, dict) or "%FEATURE_STRUCTURES" not in content:
        raise WeltError(f"This is {_other_json(content)}, not a document; {advice}, or export the whole project.")
    try:
        with warnings.catch_warnings(action="ignore"):  # Bad offsets are refused when they are read.
            cas = load_cas_from_json(json.dumps(content))
            types, xmi = cas.typesystem.to_xml(), cas.to_xmi()
    except Exception as error:  # cassis validates nothing, so a bad file can raise anything.
        raise WeltError(f"This is not a valid UIMA CAS with its types; {advice}.") from error
    return CasFile(read_type_system(types.encode()), Xmi(xmi))


def _without_control_characters(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: xml_safe(value) if isinstance(value, str) else value for name, value in fields.items()}


def _other_json(content: object) -> str:
    first = content[0] if isinstance(content, list) and content else content
    kinds = {
        "typeSystem": "a request to a recommender",
        "_views": "the legacy JSON format of UIMA",
        "source_documents": "a project's manifest",
        "features": "a layer definition",
        "tags": "a tagset",
    }
    return next((kind for key, kind in kinds.items() if isinstance(first, dict) and key in first), "some other JSON")
