"""Imports: named sets of copies in the store, each replaced or removed as a whole."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from shlex import quote
from tempfile import TemporaryFile
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from recommender.documents import UNLABELLED_NAME
from recommender.errors import WeltError
from recommender.formats import file_limits, huggingface
from recommender.formats.sources import Source
from recommender.store.copies import IMPORT_PREFIX, Copy, CopyKey, Stage, Stamp
from recommender.store.provenance import Exclusion
from recommender.store.store import Store
from recommender.store.tasks import Task
from recommender.tasks import Shape, TaskKey, is_personal

_ORIGIN_PREFIX = "origin:"
"""Starts the fingerprint of an imported copy, before the absolute path or the dataset that it was read from."""


class Imported(NamedTuple):
    keys: set[CopyKey]
    labels: Counter[str]
    changed: bool
    removed_count: int
    """Documents of the replaced import whose text the new one lacks."""
    exclusions: list[Exclusion]


def prepare(copies: Iterable[Copy], name: str, key: TaskKey, shape: Shape, *, partial: bool) -> Iterator[Copy]:
    """The copies as the task stores them. A personal task sees nobody else's work."""
    seen, is_annotated = set[CopyKey](), False
    for (document, annotator, stage), content, _ in copies:
        if is_personal(key.endpoint) and annotator not in ("", key.owner):
            continue
        width = 4 if shape.relational else 2
        content = replace(
            content,
            complete=content.complete and not (partial and stage == Stage.IMPORTED),
            rejected=tuple(a for a in content.rejected if len(a.position) == width),
            disputed=tuple(a for a in content.disputed if len(a.position) == width),
        )
        if (stored := CopyKey(_prefix(name) + document, annotator, stage)) in seen:
            raise WeltError(f"Two documents are called {document!r}; give each an id of its own.")
        seen.add(stored)
        is_annotated |= bool(shape.annotations(content))
        yield Copy(stored, content)
    if not is_annotated:
        kind = "relations" if shape.relational else "spans"
        raise WeltError(f"There are no {kind} to import for {key}; `welt inspect` shows what a file holds.")


def get_origin(source: Source) -> str:
    """Empty for a project export, which is downloaded to a new path each time."""
    location = str(source.location)
    if source.project:
        return ""
    return location if location.startswith(huggingface.PREFIX) else str(Path(location).resolve())


def put_import(
    store: Store,
    key: TaskKey,
    shape: Shape,
    name: str,
    copies: Iterable[Copy],
    *,
    origin: str = "",
    is_name_explicit: bool = True,
) -> Imported:
    """Replaces an earlier import of this name, if that is an earlier version of the same source."""
    keys, texts, labels = set[CopyKey](), set[int](), Counter[str]()
    stamp = Stamp(_ORIGIN_PREFIX + origin.encode(errors="backslashreplace").decode())
    # Reading takes long, and a running server must be able to write meanwhile, so the copies wait on disk.
    with TemporaryFile() as waiting:
        for copy in file_limits.limit_corpus_size(copies, lambda copy: copy.content):
            keys.add(copy.key)
            labels.update(label or UNLABELLED_NAME for _, label in shape.annotations(copy.content))
            texts.add(hash(copy.content.text))
            waiting.write(msgspec.json.encode(copy._replace(stamp=stamp)) + b"\n")
        waiting.seek(0)
        with store.database.transaction():
            task = store.tasks.register(key, shape)
            before, old_texts, old_origin = _keys_of(store, task, name), set[int](), ""
            for old_copy in (c for d in {old.document for old in before} for c in store.copies.read(task.id, d)):
                old_texts.add(hash(old_copy.content.text))
                old_origin = old_copy.stamp.fingerprint.partition(_ORIGIN_PREFIX)[2]
            if old_texts and texts.isdisjoint(old_texts):
                raise WeltError(
                    f"Other documents were imported as {name!r}; give these another --name, or drop those with "
                    f"`welt import --remove {quote(name)}`."
                )
            changed = store.copies.update(task.id, remove=before - keys)
            for line in waiting:
                changed |= store.copies.update(task.id, [msgspec.json.decode(line, type=Copy)])
            store.copies.close_batch(task.id)
            exclusions = store.provenance.count_exclusions(task.id, _prefix(name))
            # An identical copy of the source loses nothing. For any other, the error rolls the transaction back.
            is_guessed = changed and old_texts and not is_name_explicit
            if is_guessed and not _is_same_source(origin, old_origin, len(texts & old_texts) / len(old_texts)):
                raise WeltError(
                    f"{old_origin or 'Another source'} was imported as {name!r}, and {len(texts & old_texts):,} of its "
                    f"{len(old_texts):,} text(s) are in this one too; give another --name to keep both, or "
                    f"`--name {quote(name)}` to replace it."
                )
    return Imported(keys, labels, changed, len(old_texts - texts), exclusions)


def _is_same_source(origin: str, old_origin: str, retained_fraction: float) -> bool:
    """Decides by location where possible. A source that was moved, or has no origin, must keep most of its texts."""
    if old_origin and (old_origin.startswith(huggingface.PREFIX) or os.path.exists(old_origin)):  # noqa: PTH110
        return origin == old_origin
    return retained_fraction > 0.5


def import_names(store: Store, task: Task) -> list[str]:
    documents = (key.document for key in store.copies.stamps(task.id) if key.document.startswith(IMPORT_PREFIX))
    return sorted({document.removeprefix(IMPORT_PREFIX).partition("/")[0] for document in documents})


def remove_import(store: Store, task: Task, name: str) -> None:
    with store.database.transaction():
        store.copies.update(task.id, remove=_keys_of(store, task, name))


def _keys_of(store: Store, task: Task, name: str) -> set[CopyKey]:
    return {key for key in store.copies.stamps(task.id) if key.document.startswith(_prefix(name))}


def _prefix(name: str) -> str:
    return f"{IMPORT_PREFIX}{name}/"
