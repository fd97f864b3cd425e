"""Checks that a project in INCEpTION is the one that the stored tasks with its id came from.

Project and document ids start again at 0 in every instance, so equal ids prove nothing.
"""

from collections import defaultdict
from math import ceil

from recommender.errors import WeltError
from recommender.store.copies import CopyKey, Stage
from recommender.store.remote_projects import ProjectIdentity
from recommender.store.store import Store
from recommender.store.tasks import Task
from recommender.sync.client import InceptionUnavailableError
from recommender.sync.deletion import StoredCopies
from recommender.sync.snapshot import UPLOADER, Snapshot

_SAMPLE_SIZE = 5
"""Documents whose texts are compared. Each costs a download, and one different text is proof enough."""


def verify_identity(store: Store, stored: StoredCopies, snapshot: Snapshot, recorded: ProjectIdentity | None) -> None:
    """Raises unless the project matches `recorded`, or, before its first sync, the copies in `stored`."""
    if not any(stored.values()):
        return
    reason = _compare_identities(recorded, snapshot.identity) if recorded else _compare_copies(store, stored, snapshot)
    if reason:
        raise WeltError(
            f"This does not appear to be the project that its tasks were trained on ({reason}), so nothing was "
            "changed. If it is in another INCEpTION, correct WELT_INCEPTION_URL, or give that instance its own "
            f"WELT_INCEPTION_SUFFIX. If it replaces the old project, run `welt sync --accept-project "
            f"{snapshot.project}`, which deletes the stored documents that it lacks; `welt export` saves them first."
        )


def find_mismatched_copies(store: Store, tasks: list[Task], snapshot: Snapshot) -> dict[int, list[CopyKey]]:
    """By task id, the copies whose document id denotes another text in `snapshot`."""
    mismatched = defaultdict(list)
    for name, document_id in snapshot.ids.items():
        copies = [(task.id, copy) for task in tasks for copy in store.copies.read(task.id, str(document_id))]
        text = snapshot.load(name, UPLOADER).xmi.text if copies else None
        for task_id, copy in copies:
            if copy.content.text != text:
                mismatched[task_id].append(copy.key)
    return mismatched


def _compare_identities(recorded: ProjectIdentity, current: ProjectIdentity) -> str | None:
    if recorded.created != current.created:
        return "it was created at another time"
    before, after = recorded.documents, current.documents
    if any(before[document_id] != after[document_id] for document_id in before.keys() & after.keys()):
        return "its document ids belong to other documents"
    removed = {before[document_id] for document_id in before.keys() - after.keys()}
    if any(after[document_id] in removed for document_id in after.keys() - before.keys()):
        return "its documents have new ids, as after an export and import"
    return None


def _compare_copies(store: Store, stored: StoredCopies, snapshot: Snapshot) -> str | None:
    names = {str(document_id): name for name, document_id in snapshot.ids.items()}
    stamps = [item for task_stamps in stored.values() for item in task_stamps.items()]
    absent = [(key, stamp) for key, stamp in stamps if key.document not in names]
    created = snapshot.identity.created or 0
    if any(stamp.changed is not None and 0 < stamp.changed < created for _, stamp in absent):
        return "it lacks a stored document that was annotated before it was created"

    shared_ids = sorted({key.document for key, _ in stamps} & names.keys(), key=int)
    if not shared_ids:
        return "it has none of the stored documents"
    # Every starter project has the same uploads under the same ids, so only annotated documents justify a deletion.
    annotated_ids = [document_id for document_id in shared_ids if snapshot.find_annotator(names[document_id])]
    is_work_at_risk = any(key.stage != Stage.PREANNOTATED for key, _ in absent) or any(
        key.stage in (Stage.FINISHED, Stage.CURATED) for key, _ in stamps
    )
    if is_work_at_risk and not annotated_ids:
        return "nobody has annotated the stored documents in it"
    candidate_ids = annotated_ids or shared_ids
    sample_ids = candidate_ids[:: ceil(len(candidate_ids) / _SAMPLE_SIZE)]
    for document_id, text in _download_texts(snapshot, {i: names[i] for i in sample_ids}).items():
        copies = (copy for task_id in stored for copy in store.copies.read(task_id, document_id))
        if any(copy.content.text != text for copy in copies if copy.key.stage != Stage.LOCKED):
            return f"its document {document_id} has another text"
    return None


def _download_texts(snapshot: Snapshot, names: dict[str, str]) -> dict[str, str]:
    """By document id. An unreadable document is skipped, unless all are."""
    texts, errors = {}, []
    for document_id, name in names.items():
        try:
            texts[document_id] = snapshot.load(name, snapshot.find_annotator(name) or UPLOADER).xmi.text
        except InceptionUnavailableError:
            raise
        except WeltError as error:
            errors.append(error)
    if not texts:
        raise errors[0]
    return texts
