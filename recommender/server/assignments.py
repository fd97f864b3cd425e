"""Gathers what a worker needs for a run."""

from pathlib import Path

from recommender.architectures import JOINT
from recommender.documents import Document
from recommender.jobs import Assignment
from recommender.model.encoder.precision import get_serving_precision
from recommender.settings import Settings
from recommender.store.encoder_revisions import EncoderRevisions
from recommender.store.folds import load_folds
from recommender.store.records import digest
from recommender.store.runs import Run
from recommender.store.siblings import joint_documents, joint_pair
from recommender.store.store import Store
from recommender.store.tasks import Task


def assign(store: Store, settings: Settings, task: Task, run: Run) -> Assignment:
    assert task.model
    own, documents = settings.for_task(task.key), store.documents(task)
    pair = joint_pair(store, task) if own.nightly_model in JOINT else None
    together = joint_documents(store, *pair) if pair else None
    unannotated: list[Document] = []
    if own.nightly_student_layers:
        unannotated = [document for name, document in store.sightings.read(task.id) if name not in documents]
    folds = load_folds(store.database, pair[0], together) if pair and together else {}
    folds |= load_folds(store.database, task, documents.values())
    if own.nightly_student_layers:
        folds |= load_folds(store.database, task, [*documents.values(), *unannotated], include_empty=True)
    partner = _span_run(store, task, pair)
    trained = partner.record if partner and partner_file(store, partner).exists() else None
    is_same = trained and trained.data == digest(together) and trained.settings["model"] == own.nightly_model
    return Assignment(
        attempt=run.attempt,
        failures=run.out_of_memory_count,
        shape=task.shape,
        documents=list(documents.values()),
        joint_documents=together,
        unannotated=unannotated,
        encoder=task.model.encoder,
        serving_is_tuned=task.model.tuned_by is not None,
        has_vocabulary=store.vocabulary_path(task.id).exists(),
        model=own.nightly_model,
        weighting=own.nightly_weighting,
        epochs=own.nightly_epochs,
        learning_rate=own.nightly_learning_rate,
        cpu_minutes=own.nightly_cpu_minutes,
        student_layers=own.nightly_student_layers,
        trained_already=trained.settings if trained and is_same and not own.nightly_student_layers else None,
        baseline=store.runs.baseline(task.id),
        folds=folds,
        encoder_revision=EncoderRevisions(store.database).get(task.model.encoder),
        precision=get_serving_precision(),
    )


def partner_run(store: Store, settings: Settings, task: Task) -> Run | None:
    """Under a joint head, the span task's run trains the candidate of its relation task too."""
    may_have_one = task.shape.relational and settings.for_task(task.key).nightly_model in JOINT
    return _span_run(store, task, joint_pair(store, task)) if may_have_one else None


def _span_run(store: Store, task: Task, pair: tuple[Task, Task] | None) -> Run | None:
    run = store.runs.latest(pair[0].id) if pair and task.shape.relational else None
    return run if run and task.model and run.base_encoder in (None, task.model.encoder) else None


def partner_file(store: Store, run: Run) -> Path:
    return store.tuned_encoder_path(run.task, run.id)
