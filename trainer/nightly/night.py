"""One nightly run: fine-tunes a candidate, distils it if asked to, and puts it before the gate."""

import time
from collections.abc import Callable, Iterable, Iterator
from math import inf
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from recommender.architectures import JOINT
from recommender.documents import Document
from recommender.folds import HELD_OUT_FOLD, assign_folds, get_fold
from recommender.jobs import Assignment
from recommender.model.encoder.device import select_device
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.encoder.precision import Precision
from recommender.model.encoder.tuned import load_frozen
from recommender.model.model import Model
from recommender.model.units import AlignedUnits
from recommender.store.cache import SCRATCH_MB, BlobCache
from recommender.store.records import Record, digest, overall_f1
from trainer.evaluation import by_label, counts_by_label, evaluate
from trainer.fine_tuning import learn
from trainer.fitting import fit
from trainer.lessons.lesson import Lesson
from trainer.lessons.survey import count_labels
from trainer.nightly.gate import FEWEST_ANNOTATIONS, Marks, decide
from trainer.published.fitting import NothingToLearnError
from trainer.recipe import Recipe, recipe_for
from trainer.self_training import with_guesses

_JUDGING_SHARE, _LABELLING_SHARE = 0.06, 0.1
"""Of a time budget, for encoding the documents that one model is judged by, and for labelling unannotated text."""


class Verdict(NamedTuple):
    reason: str
    promote: bool = False
    record: Record | None = None
    weights: Path | None = None
    """The candidate's, if the server has a use for them."""


class _Judged(NamedTuple):
    model: Model
    lesson: Lesson
    marks: Marks


def retrain(
    job: Assignment, serving: Path | None, trained: Path | None, scratch: Path, progress: Callable[[str], None]
) -> Verdict:
    """`serving` and `trained` are the files of the serving encoder and of a candidate that is trained already."""
    all_documents = [*job.documents, *(job.joint_documents or ()), *job.unannotated]
    job = replace(job, folds=assign_folds(all_documents, job.shape, job.folds))
    held_out = [document for document in job.documents if _is_held_out(job, document)]
    judged = sum(len(job.shape.annotations(document)) for document in held_out)
    if judged < FEWEST_ANNOTATIONS or not any(map(job.shape.annotations, _trainable(job, job.documents))):
        return Verdict(
            f"Too little data to judge a new model: it takes {FEWEST_ANNOTATIONS} annotations in the "
            f"held-out quarter of the documents, which has {judged}, and some in the rest."
        )
    try:
        return _Night(job, scratch, progress).run(serving, trained)
    except NothingToLearnError as error:
        return Verdict(str(error))


def _is_held_out(job: Assignment, document: Document) -> bool:
    return get_fold(document, job.folds) == HELD_OUT_FOLD


def _trainable(job: Assignment, documents: Iterable[Document]) -> list[Document]:
    return [document for document in documents if not _is_held_out(job, document)]


class _Night:
    def __init__(self, job: Assignment, scratch: Path, progress: Callable[[str], None]) -> None:
        self._job, self._scratch, self._progress, self._started = job, scratch, progress, time.monotonic()
        self._stage = ""
        self._cache = BlobCache(scratch / "cache", SCRATCH_MB)
        self._device = select_device().device
        self._budget = inf if self._device.type == "cuda" else 60 * job.cpu_minutes

    def run(self, serving_file: Path | None, trained: Path | None) -> Verdict:
        job = self._job
        self._begin_stage("Scoring the serving model.")
        encoder = self._load_as_served(serving_file)
        judging = list(self._affordable(encoder))
        serving = self._judge(encoder, judging)
        judging_seconds = 1.5 * (time.monotonic() - self._started)  # A published head runs all of the layers.

        recipe = self._recipe(job.model if self._published_can_learn(serving.lesson) else "span")
        note = "" if recipe.model == job.model else f" {job.model} cannot learn this layer, so span stood in."
        documents = (recipe.model in JOINT and job.joint_documents) or job.documents
        stages = 2 if job.student_layers else 1
        seconds = self._seconds_left() / stages - judging_seconds
        weights = trained or self._train("candidate", _trainable(job, documents), recipe, seconds)
        note += " The span task's run trained it." if trained else ""
        self._begin_stage("Scoring the fine-tuned model.")
        candidate, teacher_f1 = self._judge(self._load_as_served(weights), judging), None
        if job.student_layers:
            teacher_f1 = round(overall_f1(by_label(candidate.marks.values())), 1)
            recipe = replace(self._recipe("span"), layers=job.student_layers)
            labelled = list(self._label(candidate))
            seconds = self._seconds_left() - judging_seconds
            weights = self._train("student", _trainable(job, job.documents) + labelled, recipe, seconds, start=weights)
            self._begin_stage("Scoring the distilled model.")
            candidate = self._judge(self._load_as_served(weights), judging)
            note += f" Its teacher scores {teacher_f1}, and labelled {len(labelled)} more documents for it."

        # Each concept is a label, and there are too many for every one to hold its ground.
        promote, reason, baseline = decide(
            candidate.marks, serving.marks, job.baseline, guards_labels=not serving.lesson.links
        )
        record = Record(
            data=digest(documents),
            trained_documents=len(_trainable(job, documents)),
            held_out_documents=len(serving.marks),
            annotations=count_labels(job.documents, job.shape),
            settings=job.trained_already or msgspec.to_builtins(recipe),
            device=str(self._device),
            seconds=round(time.monotonic() - self._started, 1),
            serving=by_label(serving.marks.values()),
            candidate=by_label(candidate.marks.values()),
            teacher_f1=teacher_f1,
            baseline=baseline,
        )
        is_shared = job.joint_documents is not None and not job.shape.relational  # Its relation task judges it next.
        return Verdict(reason + note, promote, record, weights if promote or is_shared else None)

    def _load_as_served(self, weights: Path | None) -> FrozenEncoder:
        """In the server's precision: fine-tuning can make an encoder that is better in float16 and worse in int8."""
        job = self._job
        precision = None if job.precision is None else Precision(job.precision)
        return load_frozen(job.encoder, weights, self._cache, revision=job.encoder_revision, precision=precision)

    def _report_liveness(self, _: float = 0) -> None:
        self._progress(self._stage)

    def _begin_stage(self, description: str) -> None:
        self._stage = description
        self._report_liveness()

    def _affordable(self, encoder: FrozenEncoder) -> Iterator[Document]:
        """The documents to judge by: all, or as many as the budget can encode, and much the same each night."""
        budget = inf if encoder.device.type == "cuda" else 60 * self._job.cpu_minutes
        deadline, annotations = time.monotonic() + _JUDGING_SHARE * budget, {True: 0, False: 0}
        for document in sorted(self._job.documents, key=lambda document: digest(document.text)):
            if time.monotonic() > deadline and annotations[True] >= FEWEST_ANNOTATIONS and annotations[False]:
                return
            encoder.encode(AlignedUnits(document, "tokens", encoder).pieces.windows)
            annotations[_is_held_out(self._job, document)] += len(self._job.shape.annotations(document))
            self._report_liveness()
            yield document

    def _judge(self, encoder: FrozenEncoder, documents: list[Document]) -> _Judged:
        """The serving quick head has trained on the held-out documents, so each encoder gets one that has not."""
        job = self._job
        lesson = Lesson(
            _trainable(job, documents), job.shape, encoder, has_vocabulary=job.has_vocabulary, folds=job.folds
        )
        model = fit(lesson, tuned_encoder=True, on_step=self._report_liveness)
        marks = {}
        for document in (document for document in documents if _is_held_out(job, document)):
            key = digest([document.text, self._job.shape.annotations(document)])
            marks[key] = counts_by_label(evaluate(model, encoder, [document]))
            self._report_liveness()
        return _Judged(model, lesson, marks)

    def _published_can_learn(self, lesson: Lesson) -> bool:
        takes_shape = self._job.model in JOINT or not lesson.shape.relational
        return takes_shape and not lesson.links and lesson.geometry.level == "tokens"

    def _recipe(self, model: str) -> Recipe:
        job = self._job
        weighting = job.weighting if model == job.model else None
        recipe = recipe_for(
            model, weighting=weighting, encoder=job.encoder, epochs=job.epochs, learning_rate=job.learning_rate
        )
        # `job.failures` counts the attempts that ran out of memory.
        return replace(recipe, batch_size=max(1, recipe.batch_size >> job.failures))

    def _train(
        self, name: str, documents: list[Document], recipe: Recipe, seconds: float, start: Path | None = None
    ) -> Path:
        deadline = time.monotonic() + seconds
        self._begin_stage(f"Preparing to train the {name}.")
        learned = learn(
            documents,
            [self._job.shape],
            recipe,
            self._cache,
            has_vocabulary=self._job.has_vocabulary,
            start=start,
            revision=self._job.encoder_revision,
            seconds_left=lambda: max(deadline - time.monotonic(), self._budget / 8),
            on_step=lambda done: self._progress(f"Training the {name} on {self._device}: {done:.0%}."),
        )
        path = self._scratch / f"{name}.safetensors"
        path.write_bytes(learned.encoder_file())
        return path

    def _label(self, teacher: _Judged) -> Iterator[Document]:
        job, deadline = self._job, time.monotonic() + _LABELLING_SHARE * self._budget
        known = {d.text for d in job.documents if d.complete or job.shape.annotations(d)}
        for document in _trainable(job, job.documents + job.unannotated):
            self._progress("Labelling unannotated text for the student.")
            if document.text not in known and time.monotonic() < deadline:
                known.add(document.text)
                yield with_guesses(teacher.model, teacher.lesson.encoder, document)

    def _seconds_left(self) -> float:
        return self._budget - (time.monotonic() - self._started)
