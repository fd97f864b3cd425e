"""Which copies of a document a task should hold, going by the states in INCEpTION."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import NamedTuple

import msgspec

from recommender.documents import UNLABELLED
from recommender.formats.project import CLOSED, LearningRecord
from recommender.store.acceptance import Verdicts
from recommender.store.consensus import CURATOR
from recommender.store.copies import CopyKey, Stage, Stamp
from recommender.sync.snapshot import UPLOADER, Snapshot
from recommender.tasks import TaskKey

SYNCED_DRAFT_PREFIX = "synced:"
"""Starts the fingerprint of an in-progress copy that a sync stored. Other in-progress copies are from `/train`."""


class Origin(NamedTuple):
    user: str
    """Whose CAS the copy is read from."""
    fingerprint: str
    """If it is empty, nothing tells whether the copy has changed."""
    records: tuple[LearningRecord, ...] = ()


def wanted_copies(
    snapshot: Snapshot, task: TaskKey, document: str, stamps: Mapping[CopyKey, Stamp]
) -> dict[CopyKey, Origin]:
    """`stamps` are those of the stored copies of `document`."""
    name, wanted = str(snapshot.ids[document]), {}
    if snapshot.export.is_curated(document) and not task.owner:
        wanted[CopyKey(name, CURATOR, Stage.CURATED)] = Origin(CURATOR, snapshot.checksum(document, CURATOR))
    for user, state in snapshot.annotators[document].items():
        if not _may_learn_from(task, user):
            continue
        checksum = snapshot.checksum(document, user)  # Empty if a manager finished a copy that nobody opened.
        draft = CopyKey(name, user, Stage.IN_PROGRESS)
        # No `/train` tells of a copy that its annotator empties, so a sync maintains its draft until one replaces it.
        is_synced_draft = draft in stamps and stamps[draft].fingerprint.startswith(SYNCED_DRAFT_PREFIX)
        if state == "FINISHED" and checksum:
            wanted[CopyKey(name, user, Stage.FINISHED)] = Origin(user, checksum)
        elif (state == CLOSED or (state == "IN_PROGRESS" and is_synced_draft)) and checksum:
            wanted[draft] = Origin(user, SYNCED_DRAFT_PREFIX + checksum)
        elif state == "IGNORE":
            wanted[CopyKey(name, user, Stage.LOCKED)] = Origin(user, state)
    for user, records in _rejections_by_user(_own_records(snapshot.records[document], task)).items():
        # Any CAS has the text, but only the user's own has the endpoints of the relations that they rejected.
        reader = user if snapshot.checksum(document, user) else UPLOADER
        fingerprint = sha256(b"".join(sorted(map(msgspec.json.encode, records)))).hexdigest()
        wanted[CopyKey(name, user, Stage.REJECTIONS)] = Origin(reader, fingerprint, tuple(records))
    return wanted


def vote_needs_upload(snapshot: Snapshot, task: TaskKey, document: str) -> bool:
    """Whether annotators' votes must be told from pre-annotations that they only left as they were."""
    voters = sum(bool(snapshot.checksum(document, user)) for user in snapshot.annotators[document])
    is_curated = snapshot.export.is_curated(document)
    return voters > 1 and not (is_curated or task.owner) and document in snapshot.maybe_preannotated


def count_verdicts(snapshot: Snapshot, task: TaskKey) -> dict[str, Verdicts]:
    """A skip is no verdict, and the label of a `CORRECTED` record is the user's own."""
    counts = defaultdict[str, Counter[str]](Counter)
    for record in _own_records(snapshot.export.learning_records, task):
        if record.action in ("ACCEPTED", "REJECTED"):
            counts[record.label or UNLABELLED][record.action] += 1
    return {label: Verdicts(count["ACCEPTED"], count["REJECTED"]) for label, count in counts.items()}


def _may_learn_from(task: TaskKey, user: str) -> bool:
    return task.owner in ("", user)


def _own_records(records: Iterable[LearningRecord], task: TaskKey) -> list[LearningRecord]:
    return [r for r in records if (r.layer, r.feature) == (task.layer, task.feature) and _may_learn_from(task, r.user)]


def _rejections_by_user(records: list[LearningRecord]) -> dict[str, list[LearningRecord]]:
    """With the records that may take them back. Accepting something elsewhere is no reason for a download."""
    places = {(record.user, record.begin) for record in records if record.action == "REJECTED"}
    by_user = defaultdict(list)
    for record in records:
        if (record.user, record.begin) in places:
            by_user[record.user].append(record)
    return by_user
