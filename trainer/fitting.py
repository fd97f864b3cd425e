"""Fits a calibrated model to a task's documents, over a frozen encoder."""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

import torch
from msgspec.structs import replace

from recommender.documents import Document
from recommender.folds import FOLD_COUNT, HELD_OUT_FOLD
from recommender.model.heads.batch import unit_vectors
from recommender.model.model import Model
from recommender.model.units import AlignedUnits
from trainer.calibration import Observations, calibrate, observe, prior_calibration
from trainer.lessons.examples import Example
from trainer.lessons.lesson import Lesson
from trainer.loop import Schedule, train
from trainer.objective import OwnObjective
from trainer.quick.taught import Changes
from trainer.self_training import filled_in

_BATCH_UNITS, _RATE, _DECAY = 400, 3e-3, 1.0
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 12, 100, 600
_REFRESH_STEPS = 40
_ENOUGH_TO_CALIBRATE = 250
MOST_HELD_OUT_DOCUMENTS = 300
"""Of one fold, to calibrate or score by."""


class Fold(NamedTuple):
    model: Model
    held_out: list[Document]
    """Documents that the model did not train on."""


def iterate_splits(
    lesson: Lesson, folds: Iterable[int] = range(FOLD_COUNT)
) -> Iterator[tuple[list[AlignedUnits], list[AlignedUnits]]]:
    """Yield `(training, held_out)` for each fold that has documents and leaves annotations to train on."""
    for training, held_out in map(lesson.split_fold, folds):
        if held_out and lesson.count_annotations(training):
            yield training, held_out


def fit(
    lesson: Lesson,
    *,
    tuned_encoder: bool = False,
    on_fold: Callable[[Fold], None] = lambda fold: None,
    on_step: Callable[[float], None] = lambda progress: None,
) -> Model:
    """From scratch. `on_fold` is handed each model that was fitted on the way, to score at leisure."""
    model = _fit_calibrated(lesson, on_fold, on_step, tuned_encoder=tuned_encoder)
    if filled := filled_in(model, lesson, lambda: on_step(1)):
        # Only people's own annotations may count as known terms, or calibrate.
        student = train_afresh(filled, filled.units, on_step)
        return Model(replace(model.card, class_weights=student.card.class_weights), student.head)
    return model


def _fit_calibrated(
    lesson: Lesson, on_fold: Callable[[Fold], None], on_step: Callable[[float], None], *, tuned_encoder: bool
) -> Model:
    """Cross-fits until there is enough to calibrate on, averages those heads, and trains on with all documents.

    A fine-tuned encoder has seen every fold but the first, so only that one can tell how sure it should be.
    """
    folds, judged, observations = list[Fold](), list[AlignedUnits](), list[Observations]()
    for training, held_out in iterate_splits(lesson, [HELD_OUT_FOLD] if tuned_encoder else range(FOLD_COUNT)):
        # A head that lacks most of the annotations is much weaker than the final one, so the other folds calibrate.
        if not tuned_encoder and lesson.count_annotations(training) < lesson.count_annotations(held_out):
            continue
        model = train_afresh(lesson, training, on_step)
        sample = held_out[:MOST_HELD_OUT_DOCUMENTS]
        folds.append(Fold(model, [units.document for units in sample]))
        judged += held_out
        for units in sample:
            observations.append(observe(model, lesson, units))
            on_step(1)
        if lesson.count_annotations(judged) >= _ENOUGH_TO_CALIBRATE:
            break
    if not folds:
        return train_afresh(lesson, lesson.units, on_step)
    calibration = calibrate(observations, lesson.shape)
    for model, documents in folds:
        on_fold(Fold(Model(replace(model.card, calibration=calibration), model.head), documents))

    # The heads set out from the same weights and stay close, so their mean is a head that has seen every fold.
    states, mean = [fold.model.head.state_dict() for fold in folds], deepcopy(folds[0].model.head)
    mean.load_state_dict({name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]})
    model = Model(lesson.card(lesson.units, calibration), mean)
    examples = lesson.examples() + (lesson.examples(judged) if len(folds) == 1 else [])
    schedule = Schedule(_steps(lesson.examples()) // 2, 0.6 * _RATE, _BATCH_UNITS, head_decay=_DECAY)
    train(OwnObjective(lesson.encoder, (model, examples)), schedule, on_step)
    return model


def refresh(previous: Model, lesson: Lesson, changes: Changes) -> Model:
    """A few steps on from a model with the same classes, a third of them spent on the changed documents."""
    card = replace(previous.card, geometry=lesson.geometry, lexicon=lesson.lexicon(lesson.units))
    model, examples, size = Model(card, deepcopy(previous.head)), list[Example](), 0
    edited = (units for units in lesson.units if units.document in changes)
    news = [example for units in edited for example in lesson.examples_rejecting(units, changes[units.document])]
    chooser = random.Random(card.version)
    most_of_one = max(_REFRESH_STEPS // 4, 2 * _REFRESH_STEPS // len(lesson.units))  # Or one long text would be all.
    for units in chooser.sample(lesson.units, len(lesson.units)):
        if size >= _REFRESH_STEPS * _BATCH_UNITS * 2 // 3:
            break
        own = lesson.examples([units])
        replayed = chooser.sample(own, min(len(own), most_of_one))
        examples += replayed
        size += sum(example.passage.size for example in replayed)
    examples += news * max(len(examples) // max(2 * len(news), 1), 1)
    schedule = Schedule(_REFRESH_STEPS, _RATE / 6, _BATCH_UNITS, seed=card.version, head_decay=_DECAY)
    train(OwnObjective(lesson.encoder, (model, examples)), schedule)
    return model


def train_afresh(
    lesson: Lesson,
    documents: Sequence[AlignedUnits],
    on_step: Callable[[float], None] = lambda progress: None,
    seed: int = 0,
) -> Model:
    torch.manual_seed(seed)
    model = Model(lesson.card(documents, prior_calibration(lesson.shape)))
    everything = lesson.examples()
    sample = [example.passage for example in everything[:: -(-len(everything) // 32)]]
    model.head.standardise_by(torch.cat(unit_vectors(lesson.encoder, sample)))
    examples = lesson.examples(documents)
    schedule = Schedule(_steps(examples), _RATE, _BATCH_UNITS, seed=seed, head_decay=_DECAY)
    train(OwnObjective(lesson.encoder, (model, examples)), schedule, on_step)
    return model


def _steps(examples: Sequence[Example]) -> int:
    passes = _EPOCHS * sum(example.passage.size for example in examples) // _BATCH_UNITS
    return min(max(passes, _FEWEST_STEPS), _MOST_STEPS)
