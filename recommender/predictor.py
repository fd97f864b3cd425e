"""The store's models, loaded on demand and kept in memory."""

import logging
from collections.abc import Callable, Set
from pathlib import Path
from threading import Condition
from typing import Any

import msgspec
from cachetools import LRUCache, cached

from recommender.day_one.blending import TermVerdicts, blend
from recommender.day_one.point import HEAD, TERMS, VOCABULARY, StartingPoint, StartingPoints, trust_in
from recommender.day_one.tagger import Tagger
from recommender.day_one.terms import TermList
from recommender.documents import Document
from recommender.errors import WeltError
from recommender.memory import release_freed_memory
from recommender.model.description import TUNED_ENCODER
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.encoder.tuned import load_frozen
from recommender.model.folder import TrainedModel
from recommender.model.linking import Vocabulary
from recommender.model.model import Model
from recommender.model.suggesting import Prediction, suggest, suggest_repeats
from recommender.model.weights import DamagedWeightsError
from recommender.settings import Settings
from recommender.store.cache import BlobCache
from recommender.store.encoder_revisions import EncoderRevisions
from recommender.store.store import Store
from recommender.store.tasks import Task

logger = logging.getLogger(__name__)

_LOADED_ENCODERS, _LOADED_MODELS = 12, 64


class _LatestFiles(LRUCache[Any, Any]):
    """For keys that start with a path. A task's new file replaces its old one, which is in the same folder."""

    def __setitem__(self, key: Any, value: Any) -> None:
        for old in [old for old in self if key[0] and old[0] and old[0].parent == key[0].parent]:
            del self[old]
        super().__setitem__(key, value)


class Predictor:
    """Safe to share between threads."""

    def __init__(self, store: Store, settings: Settings, cache: BlobCache | None = None) -> None:
        self._store = store
        self._cache = cache or BlobCache(store.cache_folder, settings.cache_mb)
        # With a condition, a thread that wants what another is loading waits for it instead of loading it again.
        self._encoder = cached(_LatestFiles(_LOADED_ENCODERS), condition=Condition())(self._load_encoder)
        self._model = cached(_LatestFiles(_LOADED_MODELS), condition=Condition())(self._load_model)
        self._vocabulary = cached(LRUCache(_LOADED_ENCODERS), condition=Condition())(_load_vocabulary)
        self._starting_points = StartingPoints(store)
        self._terms = cached(LRUCache(_LOADED_MODELS), condition=Condition())(_load_terms)
        self._tagger = cached(LRUCache(_LOADED_ENCODERS), condition=Condition())(self._load_tagger)
        self._trained = cached(_LatestFiles(_LOADED_ENCODERS), condition=Condition())(self._load_trained)
        self._verdicts = cached(LRUCache(_LOADED_MODELS), condition=Condition())(self._load_verdicts)

    def encoder(self, task_id: int, name: str, tuned_by: int | None) -> FrozenEncoder:
        """Gives a damaged version up, so that the learner goes back to the pretrained one, whichever process saw it."""
        if tuned_by is None:
            return self._encoder(None, name)
        try:
            return self._encoder(path := self._store.tuned_encoder_path(task_id, tuned_by), name)
        except DamagedWeightsError:
            path.unlink(missing_ok=True)
            raise

    def suggest(
        self,
        task: Task,
        document: Document,
        *,
        tagset: Set[str] | None = None,
        out_of_time: Callable[[], bool] = lambda: False,
    ) -> Prediction:
        own = self._suggest_own(task, document, tagset, out_of_time)
        try:
            point = self._starting_points.get(task.id)
            if point is None or not (trust := trust_in(point, task)):
                return own
            offered = self._consult(task, point, document, out_of_time)
        except WeltError as error:
            logger.warning("%s: %s", task.key, error)
            if task.model:
                return own
            raise ModelUnavailableError("The starting point could not be loaded; see the server's log.") from error
        verdicts = self._verdicts(task.id, task.data_revision)
        suggestions = blend(
            own.suggestions,
            offered.suggestions,
            document,
            task.shape,
            point=point,
            trust=trust,
            verdicts=verdicts,
            tagset=tagset,
            version=task.model.version if task.model else 0,
        )
        return Prediction(suggestions, own.complete and offered.complete)

    def _suggest_own(
        self, task: Task, document: Document, tagset: Set[str] | None, out_of_time: Callable[[], bool]
    ) -> Prediction:
        if task.model is None:
            is_taught = self._store.copies.count_documents(task.id) > 0
            return Prediction(suggest_repeats(document, task.shape, tagset) if is_taught else [], complete=True)
        try:
            model = self._model(
                self._store.model_path(task.id, task.model.version), self._store.vocabulary_path(task.id)
            )
            encoder = self.encoder(task.id, task.model.encoder, task.model.tuned_by)
        except WeltError as error:
            if not (task.busy or task.error):
                self._store.tasks.request_update(task.id)
            logger.warning("%s: %s", task.key, error)
            raise ModelUnavailableError(
                "The model could not be loaded and will be learned again; the status page shows any lasting problem."
            ) from error
        if model.card.shape.relational != task.shape.relational:  # The layer was replaced by one of the same name.
            return Prediction([], complete=True)
        return suggest(model, encoder, document, tagset=tagset, out_of_time=out_of_time)

    def _consult(
        self, task: Task, point: StartingPoint, document: Document, out_of_time: Callable[[], bool]
    ) -> Prediction:
        """What the starting point suggests, in its own labels."""
        folder = self._starting_points.folder(task.id, point)
        if point.kind == "terms":
            return self._terms(folder / TERMS).suggest(document)
        if point.kind == "model":
            return self._tagger(point.pretrained, point.id).suggest(document, self._cache, out_of_time)
        # The document's annotations are in this project's labels, which another's model would take for its own.
        document = task.shape.with_annotations(document, ())
        if point.kind == "folder":
            return self._trained(folder).suggest(document, task.shape, out_of_time)
        model, tuned = self._model(folder / HEAD, folder / VOCABULARY), folder / TUNED_ENCODER
        encoder = self._encoder(tuned if tuned.exists() else None, point.pretrained)
        return suggest(model, encoder, document, out_of_time=out_of_time)

    def _load_model(self, path: Path, vocabulary: Path) -> Model:
        model = Model.load(path)
        if vocabulary.exists():
            model.vocabulary = self._vocabulary(vocabulary, vocabulary.stat().st_mtime_ns)
        return model

    def _load_tagger(self, name: str, identity: str) -> Tagger:
        logger.info("Loading the model %s.", name)
        return Tagger(name, identity)

    def _load_trained(self, folder: Path) -> TrainedModel:
        return TrainedModel.load(folder, self._cache)

    def _load_verdicts(self, task_id: int, _data_revision: int) -> TermVerdicts:
        task = self._store.tasks.get(task_id)
        return TermVerdicts(self._store.documents(task).values(), task.shape)

    def _load_encoder(self, tuned: Path | None, name: str) -> FrozenEncoder:
        logger.info("Loading the encoder %s%s.", name, ", fine-tuned" if tuned else "")
        revisions = EncoderRevisions(self._store.database)
        revision = revisions.get(name)
        encoder = load_frozen(name, tuned, self._cache, revision=revision)
        if encoder.revision and not revision:
            revisions.pin(name, encoder.revision)
        release_freed_memory()
        return encoder


def _load_vocabulary(path: Path, _modified: int) -> Vocabulary | None:
    try:
        return Vocabulary(msgspec.json.decode(path.read_bytes(), type=list[tuple[str, str]]))
    except (msgspec.DecodeError, UnicodeDecodeError):
        logger.warning("The vocabulary %s is damaged, and is left out; run `welt vocabulary` again.", path)
        return None


def _load_terms(path: Path) -> TermList:
    try:
        return TermList(msgspec.json.decode(path.read_bytes(), type=list[tuple[str, str]]))
    except (OSError, msgspec.DecodeError) as error:
        raise WeltError(f"The term list {path} is damaged or missing; run `welt start-from` again.") from error


class ModelUnavailableError(WeltError):
    """The request was sound, but the task's model or encoder cannot be loaded just now."""
