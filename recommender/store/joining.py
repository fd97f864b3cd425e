"""Decides which of a task's copies are of the same document: those with the same id and text, and its imports."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

from msgspec.structs import replace

from recommender.coverage import Coverage
from recommender.documents import UNLABELLED, Annotation, Document
from recommender.store.copies import IMPORT_PREFIX, Copy, CopyKey, Stage
from recommender.store.model_outputs import compute_text_digest
from recommender.tasks import Shape
from recommender.uima.xmi import xml_safe

_SIGNED_OFF = (Stage.CURATED, Stage.FINISHED)


def join_copies(copies: Iterable[Copy], shape: Shape) -> list[Copy]:
    """Takes copies sorted by document, and returns them under the names that they are reconciled by."""
    return _join_imports(_split_by_text(copies), shape)


def apply_drafts_to_imports(documents: dict[str, Document], copies: Sequence[Copy], shape: Shape) -> None:
    """Work in progress outranks an import in `documents`, but it must change only what it touches."""
    for name, group in groupby(copies, lambda copy: copy.key.document):
        by_stage = {copy.key.stage: copy.content for copy in group}
        has_draft = Stage.IN_PROGRESS in by_stage and by_stage.keys().isdisjoint(_SIGNED_OFF)
        if has_draft and Stage.IMPORTED in by_stage and name in documents:
            uploaded = by_stage.get(Stage.PREANNOTATED)
            documents[name] = _apply_draft(documents[name], by_stage[Stage.IMPORTED], uploaded, shape)


def rename_by_text(copy: Copy) -> Copy:
    """For a copy whose document id belongs to another text."""
    suffix = compute_text_digest(copy.content.text).hex()[:8]
    return copy._replace(key=copy.key._replace(document=f"{copy.key.document}~{suffix}"))


def _split_by_text(copies: Iterable[Copy]) -> list[Copy]:
    """Offsets into one text mean nothing in another. The text that was saved last keeps the document's id."""
    renamed = []
    for name, group in groupby(copies, lambda copy: copy.key.document):
        members = list(group)
        if len({copy.content.text for copy in members}) == 1:
            renamed += members
            continue
        by_digest = defaultdict[bytes, list[Copy]](list)
        for copy in sorted(members, key=lambda copy: -(copy.stamp.changed or 0)):
            if copy.key.stage != Stage.LOCKED:
                by_digest[compute_text_digest(copy.content.text)].append(copy)
        locks = [copy for copy in members if copy.key.stage == Stage.LOCKED]  # They have no text, and apply to all.
        for index, same_text in enumerate(by_digest.values()):
            own_name = rename_by_text(same_text[0]).key.document if index else name
            renamed += (copy._replace(key=copy.key._replace(document=own_name)) for copy in same_text + locks)
    return renamed


def _join_imports(copies: list[Copy], shape: Shape) -> list[Copy]:
    """An import has no id from INCEpTION, so only its text can show that it is a live document too.

    Its copies then join that document's, except where the same annotator has continued that very work.
    """
    joined: dict[CopyKey, Copy] = {c.key: c for c in copies if not c.key.document.startswith(IMPORT_PREFIX)}
    imported = [copy for copy in copies if copy.key.document.startswith(IMPORT_PREFIX)]
    live_names = {xml_safe(copy.content.text): key.document for key, copy in joined.items()} if imported else {}
    for copy in imported:
        key = copy.key._replace(document=live_names.get(xml_safe(copy.content.text), copy.key.document))
        draft = joined.get(key._replace(stage=Stage.IN_PROGRESS), copy).content
        is_edited = (draft.spans, draft.relations) != (copy.content.spans, copy.content.relations)
        if key.stage != Stage.REJECTIONS and is_edited:
            if _is_derived_from(draft, copy.content, shape):
                continue
            if key.stage == Stage.IN_PROGRESS:  # The two drafts are separate pieces of work, and both vote.
                key = key._replace(annotator=IMPORT_PREFIX + key.annotator)
        joined.setdefault(key, copy._replace(key=key))
    return [joined[key] for key in sorted(joined)]


def _is_derived_from(draft: Document, imported: Document, shape: Shape) -> bool:
    """Whether `draft` has most positions of `imported`. If not, its annotator started from the bare text."""
    positions = {annotation.position for annotation in shape.annotations(imported)}
    kept = positions.intersection(annotation.position for annotation in shape.annotations(draft))
    return 2 * len(kept) > len(positions) or not positions


def _apply_draft(draft: Document, imported: Document, uploaded: Document | None, shape: Shape) -> Document:
    """`imported`, with what `draft` has added, changed, rejected and deleted."""
    gold, drafted = set(shape.annotations(imported)), set(shape.annotations(draft))
    labelled = {position for position, label in gold if label != UNLABELLED}
    # A span is made with one click and labelled with the next.
    added = {a for a in drafted - gold if a.label != UNLABELLED or a.position not in labelled}
    given = set(shape.annotations(uploaded)) if uploaded else set()
    added -= given  # Nobody has chosen a pre-annotation over the import.
    added_positions, added_regions = {a.position for a in added}, Coverage((a.begin, a.end) for a in added)
    reached = max(a.end for a in drafted) if drafted and _is_derived_from(draft, imported, shape) else 0
    known_positions, rejected = {a.position for a in (*drafted, *draft.disputed)}, set(draft.rejected)

    def is_overruled(annotation: Annotation) -> bool:
        if annotation.position in added_positions or annotation in rejected:
            return True
        if not shape.relational and added_regions.overlaps(annotation.begin, annotation.end):
            return True
        return annotation.position not in known_positions and (annotation in given or annotation.end <= reached)

    annotations = added | {a for a in gold if a in drafted or not is_overruled(a)}
    merged = replace(
        imported,
        spans=tuple(sorted({*imported.spans, *draft.spans})),  # The endpoints of both, in a relation task.
        rejected=tuple(sorted({*imported.rejected, *draft.rejected} - annotations)),
        disputed=tuple(sorted({*imported.disputed, *draft.disputed} - annotations)),
    )
    return shape.with_annotations(merged, annotations)
