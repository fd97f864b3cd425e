"""An import can start a task before INCEpTION has said whether its layer holds spans or relations."""

from collections.abc import Sequence

from msgspec.structs import replace

from recommender.store.copies import IMPORT_PREFIX, Copy
from recommender.tasks import Shape


def fit_imports_to_shape(copies: Sequence[Copy], shape: Shape) -> list[Copy]:
    """A span task ignores imported relations. A relation task ignores an import that has none at all.

    Such an import was read as spans, so it is no evidence that its texts have no relations.
    """
    if not shape.relational:
        return [c._replace(content=replace(c.content, relations=())) if c.content.relations else c for c in copies]
    with_relations = {_get_import_name(copy) for copy in copies if copy.content.relations}
    return [copy for copy in copies if _get_import_name(copy) in with_relations or not _get_import_name(copy)]


def _get_import_name(copy: Copy) -> str:
    return copy.key.document.partition("/")[0] if copy.key.document.startswith(IMPORT_PREFIX) else ""
