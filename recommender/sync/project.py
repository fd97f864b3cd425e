"""Brings the tasks of one project up to date."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial

from msgspec.structs import replace

from recommender.documents import Document
from recommender.errors import WeltError
from recommender.formats.project import find_accepted_annotations, rejected_annotations
from recommender.settings import Settings
from recommender.store.consensus import CURATOR
from recommender.store.copies import Copy, CopyKey, Stage, Stamp
from recommender.store.remote_projects import ProjectRecord, RemoteProjects
from recommender.store.store import Store
from recommender.store.tasks import Task
from recommender.sync.client import Inception, InceptionUnavailableError, NotFoundError
from recommender.sync.deletion import erase_deleted_documents, list_stored_copies
from recommender.sync.discovery import discover_tasks, has_own_recommender
from recommender.sync.identity import find_mismatched_copies, verify_identity
from recommender.sync.plan import SYNCED_DRAFT_PREFIX, Origin, count_verdicts, vote_needs_upload, wanted_copies
from recommender.sync.snapshot import UPLOADER, Snapshot
from recommender.tasks import Shape, TaskKey
from recommender.uima.files import CasFile
from recommender.uima.layers import find_layer
from recommender.uima.reading import read_document

_SIGNED_OFF = (Stage.CURATED, Stage.FINISHED)
_SYNCED = (*_SIGNED_OFF, Stage.REJECTIONS, Stage.LOCKED)
_PROBLEMS_SHOWN = 3


@dataclass
class Outcome:
    tasks: list[Task] = field(default_factory=list)
    downloads: int = 0
    changed: set[str] = field(default_factory=set)
    """The ids of the documents that some task now learns differently."""
    problems: list[str] = field(default_factory=list)
    note: str = ""
    unavailable: bool = False
    """INCEpTION could not be reached, so it is worth trying again soon."""
    timed_out: bool = False
    """An export exceeded its timeout."""
    uses_server: bool | None = None
    """Whether the project has a task, or a recommender with one of our URLs. None if its export was not read."""
    skipped: bool = False
    """An earlier sync found that the project does not use this server."""
    created: int | None = None
    """The project's creation time, if it has tasks and passed the identity check."""

    @property
    def error(self) -> str | None:
        shown, more = self.problems[:_PROBLEMS_SHOWN], self.problems[_PROBLEMS_SHOWN:]
        return " ".join(shown + [f"There are {len(more)} more such problems."] * bool(more)) or None


class ProjectSync:
    """Each document is stored as soon as it is read, and one that cannot be read stays as it was."""

    def __init__(self, store: Store, known: list[Task], outcome: Outcome, *, thorough: bool) -> None:
        """Only a `thorough` sync asks for the slow export just to learn of uploads and their pre-annotations."""
        self._store, self._outcome, self._thorough = store, outcome, thorough
        self._tasks = {task.key: task for task in known}
        # Listed before INCEpTION is asked, so that a document which arrives meanwhile does not look deleted.
        self._stored = list_stored_copies(store, known)

    def run(self, inception: Inception, project: int, settings: Settings, *, accept_identity: bool = False) -> None:
        with ExitStack() as cleanup:
            self._snapshot = snapshot = Snapshot(inception, project, self._store.folder, cleanup)
            remote = RemoteProjects(self._store.database, settings.inception_suffix or "")
            record = self._check_identity(remote.get_record(project), accept_identity)
            try:
                self._sync_tasks(settings)
            finally:
                self._outcome.timed_out = snapshot.timed_out
                if self._tasks:
                    remote.put_record(list(self._tasks.values()), record)
                    self._outcome.created = snapshot.identity.created

    def _check_identity(self, record: ProjectRecord, accept_identity: bool) -> ProjectRecord:
        """Returns the record of the project as it is now."""
        store, identity = self._store, self._snapshot.identity
        if not accept_identity:
            verify_identity(store, self._stored, self._snapshot, record.identity)
            if record.identity is None or record.identity.created == identity.created:
                return ProjectRecord(identity, record.peers)
        mismatched = find_mismatched_copies(store, list(self._tasks.values()), self._snapshot)
        with store.database.transaction():
            for task in self._tasks.values():
                store.sightings.keep_only(task.id, set())
                store.copies.update(task.id, remove=mismatched.get(task.id, []))
        self._outcome.changed |= {key.document for keys in mismatched.values() for key in keys}
        return ProjectRecord(identity)

    def _sync_tasks(self, settings: Settings) -> None:
        snapshot = self._snapshot
        found = dict.fromkeys([*self._tasks, *sorted(discover_tasks(snapshot, settings), key=str)])
        self._outcome.uses_server = bool(found) or has_own_recommender(snapshot, settings)
        keys = [key for key in found if key.layer in snapshot.export.layers]
        if len(keys) < len(found):
            self._outcome.note = "It lacks the layer of some tasks, which keep their data."
        existing_ids = {str(document_id) for document_id in snapshot.ids.values()}
        self._outcome.changed |= erase_deleted_documents(self._store, self._stored, existing_ids)
        for document in snapshot.ids:
            if document in snapshot.export.document_states:  # Else it was added or renamed a moment ago.
                self._sync_document(document, keys)
        self._outcome.tasks = [self._tasks[key] for key in keys if key in self._tasks]
        for task in self._outcome.tasks:
            self._store.copies.close_batch(task.id)
        if self._thorough:
            self._sight_unopened(self._outcome.tasks)
        for task in self._outcome.tasks:
            self._store.acceptance.replace(task.id, count_verdicts(snapshot, task.key))

    def _sight_unopened(self, tasks: list[Task]) -> None:
        """So that they are encoded before anyone opens them, and `welt next` can choose among them."""
        store = self._store
        known = {
            task.id: {*store.sightings.names(task.id), *(k.document for k in store.copies.stamps(task.id))}
            for task in tasks
        }
        for document, number in self._snapshot.ids.items():
            load = cache(partial(self._snapshot.load, document, UPLOADER))
            for task in (task for task in tasks if str(number) not in known[task.id]):
                try:
                    cas = load()
                    content = read_document(cas.xmi, find_layer(cas.type_system, task.key.layer, task.key.feature))
                except WeltError as error:  # Nothing is lost: its first `/predict` tells of it too.
                    self._outcome.note = f"Some unopened documents could not be read ahead. {error}"
                    if not self._snapshot.has_uploads:
                        return
                    if isinstance(error, NotFoundError):
                        break
                    content = Document("", (), ())  # Or every sync would ask for the slow export again.
                store.sightings.note(task.id, str(number), document, task.shape.with_annotations(content, ()))

    def _sync_document(self, document: str, tasks: list[TaskKey]) -> None:
        name = str(self._snapshot.ids[document])
        wanted: dict[TaskKey, dict[CopyKey, Origin]] = {}
        fresh = defaultdict[TaskKey, list[Copy]](list)
        readers = defaultdict[str, list[tuple[TaskKey, CopyKey, Origin]]](list)
        for task in tasks:
            stamps, upload = self._stamps(task, name), CopyKey(name, UPLOADER, Stage.PREANNOTATED)
            wanted[task] = wanted_copies(self._snapshot, task, document, stamps)
            if self._thorough and upload not in stamps and vote_needs_upload(self._snapshot, task, document):
                wanted[task][upload] = Origin(UPLOADER, "")
            for key, source in wanted[task].items():
                if source.fingerprint and stamps.get(key) == Stamp(source.fingerprint):
                    continue
                if key.stage == Stage.LOCKED:
                    fresh[task].append(Copy(key, Document("", (), ()), Stamp(source.fingerprint)))
                else:
                    readers[source.user].append((task, key, source))

        for user, copies in readers.items():
            if cas := self._download(document, user):
                for task, key, source in copies:
                    try:
                        fresh[task].append(
                            Copy(key, self._read(cas, task, key, source, document), Stamp(source.fingerprint))
                        )
                    except WeltError as error:
                        self._report(name, error)
        with self._store.database.transaction():
            for task in self._tasks.keys() & tasks:
                self._apply(task, document, fresh[task], wanted[task])

    def _download(self, document: str, user: str) -> CasFile | None:
        try:
            cas = self._snapshot.load(document, user)
        except InceptionUnavailableError:
            raise
        except WeltError as error:
            self._report(str(self._snapshot.ids[document]), error)
            return None
        self._outcome.downloads += 1
        return cas

    def _read(self, cas: CasFile, task: TaskKey, key: CopyKey, source: Origin, document: str) -> Document:
        """Registers a new task, whose shape the first CAS tells."""
        layer = find_layer(cas.type_system, task.layer, task.feature)
        content = replace(read_document(cas.xmi, layer), complete=key.stage in _SIGNED_OFF)
        if task not in self._tasks:
            settings = self._snapshot.export.layers[task.layer]
            shape = Shape(layer.relational, settings.anchoring, settings.cross_sentence)
            self._tasks[task] = self._store.tasks.find(task) or self._store.tasks.register(task, shape)
        if key.stage != Stage.REJECTIONS:
            accepted = find_accepted_annotations(self._snapshot.records[document], key.annotator, content.text, layer)
            return replace(content, accepted=accepted)
        rejected = rejected_annotations(source.records, content.text, layer)
        return replace(self._tasks[task].shape.with_annotations(content, ()), rejected=rejected)

    def _apply(self, task: TaskKey, document: str, fresh: list[Copy], wanted: dict[CopyKey, Origin]) -> None:
        name = str(self._snapshot.ids[document])
        stamps = self._stamps(task, name)
        states = self._snapshot.annotators[document]
        stale = [
            key
            for key in stamps.keys() - wanted.keys()
            if key.stage in _SYNCED and (key.stage == Stage.REJECTIONS or not self._snapshot.may_omit(key.annotator))
        ]
        # A copy that is signed off supersedes its draft. So a draft found on reopening came later, and is the newer.
        remove = stale + [_draft(key) for key, _, _ in fresh if key.stage in _SIGNED_OFF]
        synced_drafts = [key for key, stamp in stamps.items() if stamp.fingerprint.startswith(SYNCED_DRAFT_PREFIX)]
        for key in [*(key for key in stale if key.stage in _SIGNED_OFF), *synced_drafts]:
            if key.annotator != CURATOR and states.get(key.annotator) in (None, "NEW"):
                if not self._snapshot.may_omit(key.annotator):
                    remove.append(_draft(key))  # It was reset, not reopened.
            elif _draft(key) not in {*stamps, *(copy.key for copy in fresh)}:
                stored = (copy for copy in self._store.copies.read(self._tasks[task].id, name) if copy.key == key)
                stamp = Stamp(SYNCED_DRAFT_PREFIX + stamps[key].fingerprint)
                fresh += [Copy(_draft(key), replace(copy.content, complete=False), stamp) for copy in stored]
        self._update(task, name, fresh, remove)

    def _stamps(self, task: TaskKey, name: str) -> dict[CopyKey, Stamp]:
        return self._store.copies.stamps(self._tasks[task].id, name) if task in self._tasks else {}

    def _update(self, task: TaskKey, name: str, put: list[Copy], remove: list[CopyKey]) -> None:
        if self._store.copies.update(self._tasks[task].id, put, remove):
            self._outcome.changed.add(name)

    def _report(self, name: str, error: WeltError) -> None:
        if (problem := f"Document {name}: {error}") not in self._outcome.problems:
            self._outcome.problems.append(problem)


def _draft(key: CopyKey) -> CopyKey:
    return key._replace(stage=Stage.IN_PROGRESS)
