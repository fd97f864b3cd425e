"""Turns what INCEpTION sends into changes to the store."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from math import inf
from threading import Lock

from cachetools import RRCache, TTLCache

from recommender import limits
from recommender.documents import Document, Suggestion
from recommender.errors import WeltError
from recommender.server.omissions import MAX_OMISSIONS, Omissions, get_omission_limit
from recommender.server.protocol import SentDocument, TrainRequest
from recommender.server.received import Received
from recommender.store.calls import Verb
from recommender.store.copies import IMPORT_PREFIX, Copy, CopyKey, Stage, Stamp
from recommender.store.joining import rename_by_text
from recommender.store.model_outputs import build_model_output, compute_text_digest, strip_scores
from recommender.store.store import Store
from recommender.store.tasks import Task
from recommender.sync.plan import SYNCED_DRAFT_PREFIX
from recommender.tasks import Shape, TaskKey
from recommender.uima.layers import Layer
from recommender.uima.reading import NEVER_OPENED, NOBODY, document_name, last_changed, read_document
from recommender.uima.xmi import Xmi

_EMPTIED = "emptied"
"""Marks a copy whose pre-annotations its user deleted. It stays, or a colleague's `/train` would bring them back."""
_SECONDS_BETWEEN_NOTES, _REMEMBERED_SIGHTINGS = 30, 50_000
_SIGHTING_REFRESH_SECONDS = 24 * 3600
"""A sighting expires unless it is written again."""
MAX_REQUEST_DELAY_SECONDS = 600
"""After this, an older time of change is no late request: INCEpTION's clock or data was set back."""


class Intake:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._locks: dict[TaskKey, Lock] = defaultdict(Lock)
        self._omissions: dict[int, Omissions] = {}
        self._once_preannotated: set[tuple[int, str]] = set()
        self._sighted = RRCache[tuple[int, str], int](_REMEMBERED_SIGHTINGS)
        self._recorded = RRCache[tuple[int, str, int | str], int](_REMEMBERED_SIGHTINGS)
        self._recent_saves: TTLCache[tuple[TaskKey, CopyKey], int] = TTLCache(
            _REMEMBERED_SIGHTINGS, MAX_REQUEST_DELAY_SECONDS
        )
        self._cache_lock = Lock()
        self._started = time.monotonic()
        self._called: dict[tuple[int, Verb], float] = {}
        self._writer = ThreadPoolExecutor(1)  # No curator should wait for the disk over a sighting or a time.

    def train(self, endpoint: str, request: TrainRequest) -> None:
        """Stores the request's copies, unless newer ones are stored, and removes those that are gone."""
        layer = request.layer()
        users = {sent.user_id for sent in request.documents} - {NOBODY} or {NOBODY}
        keys = {request.task_key(endpoint, user) for user in users}
        if len(keys) > 1:
            raise WeltError("A personal endpoint takes one annotator's documents at a time; send each one's apart.")
        (key,) = keys
        self._store.model_outputs.flush()
        with self._locks[key]:
            task, shape = self._store.tasks.find(key), request.shape(layer)
            stored = self._store.copies.stamps(task.id) if task else {}
            stamps = {k: stamp for k, stamp in stored.items() if not k.document.startswith(IMPORT_PREFIX)}
            named_ids = self._store.document_names.get_all(task.id) if task else {}
            known = {k: stamp for k, stamp in stamps.items() if k.document in named_ids}
            present, parsed, names = _read_changes(request.documents, layer, known)
            changed = {k: copy for k, copy in parsed.items() if copy.stamp != stamps.get(k)}
            late = {k for k, copy in changed.items() if self._is_late(key, k, copy.stamp.changed, stamps.get(k))}
            changed = {k: copy for k, copy in changed.items() if k not in late}
            with self._store.database.transaction():
                task = self._store.tasks.register(key, shape)
                self._store.tasks.note_train_request(task.id)
                gone = set() if late else self._find_removed(task, users, stamps, present, set(changed))
                self._store.copies.update(task.id, changed.values(), gone, is_live=True)
                stored_ids = {k.document for k in (stamps.keys() - gone) | changed.keys()}
                self._store.document_names.put(task.id, {id_: names[id_] for id_ in names.keys() & stored_ids})
            for copy in changed.values():
                self._record_save(key, copy.key, copy.stamp.changed)
            self._once_preannotated |= {(task.id, k.document) for k in gone if k.stage == Stage.PREANNOTATED}
        self._note_call(task, "train")

    def find_task(self, key: TaskKey, shape: Shape) -> Task | None:
        """The task that a `/predict` asks about. None if it holds data of another kind of layer, which must stay."""
        task = self._store.tasks.find(key)
        if task and task.shape != shape and (task.model or self._store.copies.stamps(task.id)):
            if task.shape.relational != shape.relational:
                return None
            if task.train_requested:  # Its next `/train` changes the shape, together with the data.
                return task
        return task if task and task.shape == shape else self._store.tasks.register(key, shape)

    def notice(self, task: Task, sent: SentDocument, received: Received) -> None:
        """Takes what a `/predict` tells of the project."""
        self._note_call(task, "predict")
        self._notice_emptied(task, sent, received.saved, received.document)
        key, bare = (task.id, str(sent.document_id)), task.shape.with_annotations(received.document, ())
        version = hash((bare, time.time() // _SIGHTING_REFRESH_SECONDS))
        with self._cache_lock:
            before, self._sighted[key] = self._sighted.get(key), version
        if before != version:
            self._writer.submit(self._store.sightings.note, *key, received.name or f"document {key[1]}", bare)

    def record_reply(self, task: Task, sent: SentDocument, document: Document, suggestions: list[Suggestion]) -> None:
        """So that the suggestions are recognised if INCEpTION accepts them without a person."""
        # An empty reply matters only as a model's claim that an unannotated document has nothing to annotate.
        if not suggestions and (task.model is None or task.shape.annotations(document)):
            return
        output = build_model_output("suggestions", document, task.shape, suggestions)
        key, identity = (task.id, sent.user_id, sent.document_id), hash((document.text, strip_scores(output)))
        with self._cache_lock:
            before, self._recorded[key] = self._recorded.get(key), identity
        if before != identity:
            self._store.model_outputs.enqueue(document.text, output, task.id, sent.user_id)
            self._writer.submit(self._store.model_outputs.flush)

    def _find_removed(
        self,
        task: Task,
        users: set[str],
        stamps: dict[CopyKey, Stamp],
        present: dict[CopyKey, Stamp],
        changed: set[CopyKey],
    ) -> set[CopyKey]:
        omissions = self._omissions.setdefault(task.id, Omissions())
        is_partial = omissions.record_present(present) or task.has_partial_requests
        if is_partial and not task.has_partial_requests:
            self._store.tasks.record_partial_requests(task.id)
        newest = max(stamp.changed or 0 for stamp in present.values())
        limit = MAX_OMISSIONS if is_partial else get_omission_limit(present, stamps, changed)

        def find_orphans(drafts: set[CopyKey]) -> set[CopyKey]:
            """A pre-annotation stays while anyone works on its document, to tell their work from it."""
            worked_on = (k for k in stamps.keys() - drafts if k.stage != Stage.PREANNOTATED)
            alive = {k.document for k in (*present, *worked_on)}
            return {k for k in stamps if k.stage == Stage.PREANNOTATED and k.document not in alive}

        own = {k for k in stamps.keys() - present.keys() if k.stage == Stage.IN_PROGRESS and k.annotator in users}
        omitted = {k for k in own if not stamps[k].fingerprint.startswith((_EMPTIED, SYNCED_DRAFT_PREFIX))}
        counts = omissions.record_omitted({key: stamps[key] for key in omitted | find_orphans(omitted)})
        expired = {
            key
            for key, count in counts.items()
            # A request that was made before a copy was saved could not list it.
            if count >= (limit if (stamps[key].changed or 0) <= (newest or inf) else MAX_OMISSIONS)
        }
        gone = expired & omitted
        return gone | (expired & find_orphans(gone))

    def _is_late(self, task_key: TaskKey, key: CopyKey, saved: int | None, stored: Stamp | None) -> bool:
        """Whether a newer version of this copy has overtaken it."""
        with self._cache_lock:
            newest = self._recent_saves.get((task_key, key))
        if newest is None and stored and time.monotonic() < self._started + MAX_REQUEST_DELAY_SECONDS:
            newest = stored.changed
        return saved is not None and newest is not None and saved < newest

    def _record_save(self, task_key: TaskKey, key: CopyKey, saved: int | None) -> None:
        if saved is not None:
            with self._cache_lock:
                self._recent_saves[task_key, key] = saved

    def _note_call(self, task: Task, verb: Verb) -> None:
        if (now := time.monotonic()) - self._called.get((task.id, verb), -inf) > _SECONDS_BETWEEN_NOTES:
            self._called[task.id, verb] = now
            self._writer.submit(self._store.calls.note, task.id, verb, time.time())

    def _notice_emptied(self, task: Task, sent: SentDocument, saved: int | None, document: Document) -> None:
        """No `/train` tells of a document that its user has emptied; only the next `/predict` shows it."""
        if saved is None or saved == NEVER_OPENED or task.shape.annotations(document):
            return
        own, untouched = _possible_keys(sent)
        with self._locks[task.key]:
            stamps = self._store.copies.stamps(task.id, own.document)
            if own in stamps and (stamps[own].fingerprint == _EMPTIED or (stamps[own].changed or saved) >= saved):
                return
            was_preannotated = untouched in stamps or (task.id, own.document) in self._once_preannotated
            if not (was_preannotated or own in stamps):
                return
            digest, stored = compute_text_digest(document.text), self._store.copies.read(task.id, own.document)
            if any(compute_text_digest(c.content.text) != digest for c in stored if c.key in (own, untouched)):
                return  # It is another text under the same id.
            if was_preannotated:
                self._store.copies.update(task.id, [Copy(own, document, Stamp(_EMPTIED, saved))], is_live=True)
            else:
                self._store.copies.update(task.id, remove=[own], is_live=True)
            self._record_save(task.key, own, saved)


def _read_changes(
    documents: Sequence[SentDocument], layer: Layer, stamps: dict[CopyKey, Stamp]
) -> tuple[dict[CopyKey, Stamp], dict[CopyKey, Copy], dict[str, str]]:
    """The stamps of all copies in a request, the copies that `stamps` does not match, and their documents' names."""
    present, changed, names = dict[CopyKey, Stamp](), dict[CopyKey, Copy](), dict[str, str]()
    counts = Counter(_possible_keys(sent)[0] for sent in documents)
    # A token that is annotated in the XMI takes over 40 bytes of it. One that is found by rule may take one.
    token_count, max_token_count = 0, max(limits.TRAIN_TOKENS, sum(len(sent.raw_xmi) for sent in documents) // 40)
    for sent in documents:
        fingerprint, keys = sha256(sent.xmi.encode()).hexdigest(), _possible_keys(sent)
        unchanged = [key for key in keys if key in stamps and stamps[key].fingerprint == fingerprint]
        if unchanged and counts[keys[0]] == 1:
            present[unchanged[0]] = stamps[unchanged[0]]
            continue
        copy, name = _read(sent, layer, fingerprint)
        token_count += len(copy.content.tokens) + len(copy.content.sentences)
        if token_count > max_token_count:
            raise WeltError(
                f"The request's documents are over the limit of {max_token_count:,} tokens; send them with their "
                "Token annotations, as INCEpTION does, or use `welt import`."
            )
        if copy.key in changed and changed[copy.key].content.text != copy.content.text:
            copy = rename_by_text(copy)
        present[copy.key], changed[copy.key], names[copy.key.document] = copy.stamp, copy, name
    return present, changed, names


def _possible_keys(sent: SentDocument) -> tuple[CopyKey, CopyKey]:
    name = str(sent.document_id)
    return CopyKey(name, sent.user_id, Stage.IN_PROGRESS), CopyKey(name, "", Stage.PREANNOTATED)


def _read(sent: SentDocument, layer: Layer, fingerprint: str) -> tuple[Copy, str]:
    """Also returns the document's name."""
    try:
        xmi = Xmi(sent.xmi)
        content = read_document(xmi, layer)
    except WeltError as error:
        raise WeltError(f"Document {sent.document_id!r}: {error}") from error
    saved, (own, untouched) = last_changed(xmi), _possible_keys(sent)
    key = untouched if saved == NEVER_OPENED or sent.user_id == NOBODY else own
    return Copy(key, content, Stamp(fingerprint, saved)), document_name(xmi) or ""
