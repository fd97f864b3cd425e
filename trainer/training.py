"""Trains a model into a folder, and scores it."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from recommender.documents import Document
from recommender.errors import WeltError
from recommender.formats.splits import Corpus, compute_text_digest
from recommender.model.description import DESCRIPTION, OWN_HEADS, RUN, TUNED_ENCODER, Description
from recommender.model.encoder.device import select_device
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.encoder.tuned import load_frozen, tuned_to_bytes
from recommender.model.folder import TrainedModel
from recommender.model.model import Model
from recommender.store.cache import BlobCache, scratch_cache
from recommender.store.files import UNFINISHED, write_atomically
from recommender.store.records import digest
from recommender.tasks import Shape
from trainer.calibration import calibrate, observe
from trainer.checkpoint import Checkpoint
from trainer.evaluation import evaluate
from trainer.fine_tuning import learn
from trainer.language import default_encoder
from trainer.lessons.lesson import Lesson
from trainer.measures.attributes import TrainingCounts
from trainer.measures.scores import Scores, score
from trainer.published.fitting import calibrate_published
from trainer.recipe import Recipe

logger = logging.getLogger(__name__)

_T = TypeVar("_T")
_CHECKPOINT, _LOCK = "checkpoint.safetensors", ".lock"
_COUNTS, _TEXTS = "training-counts.json", "training-digests.json"
_CUT_WITHOUT_DEV = 0.4
_MOST_CALIBRATION_DOCUMENTS = 300


def train_model(
    documents: Sequence[Document],
    recipe: Recipe,
    folder: str | Path,
    *,
    dev: Sequence[Document] = (),
    cache: BlobCache | None = None,
    on_step: Callable[[float], None] = lambda progress: None,
) -> TrainedModel:
    """`dev` only calibrates the scores. Called again with the same arguments, it goes on from where it was stopped."""
    folder, cache = Path(folder), cache or scratch_cache()
    if not any(document.spans for document in documents):
        raise WeltError("The documents have no entities to learn from; `welt inspect` shows what a file holds.")
    if unknown := set(recipe.symmetric) - {label for document in documents for _, label in document.relations}:
        raise WeltError(f"No relation is labelled {min(unknown)!r}; name one that is as symmetric.")
    name = recipe.encoder or default_encoder(documents)
    recipe = replace(recipe, encoder=str(Path(name).resolve()) if Path(name).is_dir() else name)
    run = msgspec.json.encode({"recipe": recipe, "data": digest([documents, dev])})
    _check_is_free(folder, run)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / _LOCK, blocking=False):
            if (folder / DESCRIPTION).exists():
                model = TrainedModel.load(folder, cache)
            else:
                _write(folder / RUN, run)
                model = _train(documents, dev, recipe, folder, cache, on_step)
            for leftover in (folder / _CHECKPOINT, *folder.glob(f".{UNFINISHED}*")):
                leftover.unlink(missing_ok=True)
    except Timeout:
        raise WeltError(f"Another process is training into {folder}; wait for it, or choose another --out.") from None
    return model


def _check_is_free(folder: Path, run: bytes) -> None:
    """A run that never got as far as a checkpoint, as with a mistyped encoder, leaves nothing to lose."""
    names = {path.name for path in folder.glob("[!.]*")}
    if names - {RUN} and not (RUN in names and (folder / RUN).read_bytes() == run):
        held = "a run with other data or settings" if RUN in names else "other files"
        raise WeltError(f"{folder} holds {held}; choose another --out, or delete it.")


def _train(
    documents: Sequence[Document],
    dev: Sequence[Document],
    recipe: Recipe,
    folder: Path,
    cache: BlobCache,
    on_step: Callable[[float], None],
) -> TrainedModel:
    started, dev = time.monotonic(), dev[:_MOST_CALIBRATION_DOCUMENTS]
    shapes = [
        s
        for s in (Shape(False, "characters", True), Shape(True, cross_sentence=True))
        if any(map(s.annotations, documents))
    ]
    learned = learn(documents, shapes, recipe, cache, on_step=on_step, checkpoint=Checkpoint(folder / _CHECKPOINT))
    seconds = round(time.monotonic() - started, 1)
    _write(folder / TUNED_ENCODER, learned.encoder_file())

    encoder, published, own, cuts = learned.encoder, learned.published, [], {}
    if not isinstance(encoder, FrozenEncoder):  # Calibration goes by the encoder as it will serve.
        encoder = load_frozen(str(recipe.encoder), folder / TUNED_ENCODER, cache)
    if published:
        published = calibrate_published(published, encoder, dev)
        _write(folder / TUNED_ENCODER, tuned_to_bytes(learned.encoder, published))
    for model in learned.own:
        name = OWN_HEADS[model.card.shape.relational]
        model, cuts[name] = _calibrate_own(model, encoder, documents, dev)
        _write(folder / name, model.to_bytes())
        own.append(model)
    _write(folder / _COUNTS, msgspec.json.encode(TrainingCounts.of(documents)))
    _write(folder / _TEXTS, msgspec.json.encode(sorted({compute_text_digest(d.text) for d in documents})))
    description = Description(
        encoder=str(recipe.encoder),
        recipe=msgspec.to_builtins(recipe),
        documents=len(documents),
        seconds=seconds,
        device=str(select_device().device),
        own_heads=cuts,
    )
    _write(folder / DESCRIPTION, msgspec.json.format(msgspec.json.encode(description)))
    return TrainedModel(folder, encoder, published, own)


def _calibrate_own(
    model: Model, encoder: FrozenEncoder, documents: Sequence[Document], dev: Sequence[Document]
) -> tuple[Model, float]:
    """Also returns the cut for its scores. F1 is best when that is half of it."""
    shape = model.card.shape
    if not any(map(shape.annotations, dev)):
        return model, _CUT_WITHOUT_DEV
    lesson = Lesson(documents, shape, encoder).with_documents(dev)
    calibration = calibrate([observe(model, lesson, units) for units in lesson.units], shape)
    model = Model(replace(model.card, calibration=calibration), model.head)
    return model, round(max(evaluate(model, encoder, dev).f1 / 200, 0.1), 3)


def _write(path: Path, content: bytes) -> None:
    with write_atomically(path) as file:
        file.write(content)


def _read(path: Path, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise WeltError(f"{path} is damaged or missing; copy the whole folder.") from error


def documents_to_score(
    model: TrainedModel, corpus: Corpus, split: str, *, include_training: bool = False
) -> Iterator[Document]:
    """The finished documents that the model was not trained on."""
    training_digests = set[str]() if include_training else _read(model.folder / _TEXTS, set[str])
    counts = Counter[str]()
    for document in corpus.read(split):
        is_training = _is_training_document(document, training_digests)
        counts[kind := "unfinished" if not document.complete else "training" if is_training else "scored"] += 1
        if kind == "scored":
            yield document
    if counts["training"] and not counts["scored"]:
        raise WeltError(
            f"The model was trained on all {counts['training']:,} finished document(s) in {corpus.location}; give "
            "other documents, or --include-training to score it on its training data."
        )
    if not counts["scored"]:
        raise WeltError(f"{corpus.location} has no finished document to score on; `welt inspect` shows what it holds.")
    if counts["training"]:
        logger.warning("Excluded %d document(s) that the model was trained on.", counts["training"])
    if counts["unfinished"]:
        logger.warning("Excluded %d unfinished document(s).", counts["unfinished"])


def _is_training_document(document: Document, training_digests: set[str]) -> bool:
    """Directories from earlier releases store the digest of the exact text."""
    return not training_digests.isdisjoint([compute_text_digest(document.text), digest(document.text)])


def evaluate_model(model: TrainedModel, documents: Iterable[Document], *, symmetric: Iterable[str] = ()) -> Scores:
    """End to end: relations are predicted between the model's own entities."""
    gold, asked = tee(_warn_of_training_documents(model, documents))
    counts = _read(model.folder / _COUNTS, TrainingCounts)
    joins = bool(model.labels(relational=True))
    undirected = frozenset([*symmetric, *model.description.recipe["symmetric"]])
    judged = (document if joins else replace(document, relations=()) for document in gold)
    return score(zip(judged, model.annotate(asked), strict=True), symmetric=undirected, training=counts)


def check_gold_labels(model: TrainedModel, scores: Scores, symmetric: Iterable[str]) -> None:
    """Rejects scores that come from a wrong option and not from the model."""
    gold_labels = sorted(label for label, figures in scores.entities.labels.items() if figures.support)
    model_labels = model.labels(relational=False)
    if model_labels and set(model_labels).isdisjoint(gold_labels):
        raise WeltError(
            f"The scored documents have none of the model's labels (they have {gold_labels[:5]}, and the model has "
            f"{model_labels[:5]}); give the --layer and --feature that it was trained with, or another corpus."
        )
    if unknown_labels := set(symmetric) - set(model.labels(relational=True)):
        raise WeltError(f"The model has no relation label {min(unknown_labels)!r}; check --symmetric.")


def _warn_of_training_documents(model: TrainedModel, documents: Iterable[Document]) -> Iterator[Document]:
    training_digests, training_count = _read(model.folder / _TEXTS, set[str]), 0
    for document in documents:
        training_count += _is_training_document(document, training_digests)
        yield document
    if training_count:
        logger.warning("The scores include %d document(s) that the model was trained on.", training_count)
