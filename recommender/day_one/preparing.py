"""Checks a source, and gathers what a task keeps of it."""

from collections.abc import Set
from pathlib import Path
from typing import NamedTuple

import msgspec

from recommender.day_one.point import HEAD, TERMS, VOCABULARY, StartingPoint
from recommender.documents import UNLABELLED
from recommender.errors import WeltError
from recommender.formats.vocabulary import read_terms
from recommender.model.description import TUNED_ENCODER
from recommender.store.store import Store
from recommender.store.tasks import Task
from recommender.tasks import instance_of


class Prepared(NamedTuple):
    point: StartingPoint
    labels: Set[str]
    files: dict[str, bytes]


def from_terms(path: Path, encoding: str) -> Prepared:
    entries = read_terms(path, encoding)
    point = StartingPoint("terms", f"the term list {path.name}")
    return Prepared(point, {label for _, label in entries}, {TERMS: msgspec.json.encode(entries)})


def from_model(name: str) -> Prepared:
    """Loads it, so that it is downloaded and known to work before anyone waits for a suggestion."""
    from recommender.day_one.tagger import Tagger

    folder = Path(name).resolve()  # The server has another working directory.
    shown, pretrained = (folder.name, str(folder)) if folder.is_dir() else (name, name)
    point = StartingPoint("model", f"the model {shown}", pretrained=pretrained)
    tagger = Tagger(pretrained, point.id)
    if tagger.revision:
        point = msgspec.structs.replace(point, pretrained=f"{name.partition('@')[0]}@{tagger.revision}")
    return Prepared(point, tagger.labels, {})


def from_folder(folder: Path, *, relational: bool) -> Prepared:
    """A copy of what `welt train` left, checked by loading it."""
    from recommender.model.folder import TrainedModel

    model = TrainedModel.load(folder)
    if not (labels := model.labels(relational=relational)):
        raise WeltError(f"The model in {folder} has learned no relations; train a span or a joint model on some.")
    files = {name: (folder / name).read_bytes() for name in model.description.files}
    return Prepared(
        StartingPoint("folder", f"the model {folder.resolve().name}", relational=relational), set(labels), files
    )


def name_of_lender(project: int) -> str:
    """`welt forget` finds the copies of a project's models by this name."""
    return f"the model of project {project}"


def from_task(store: Store, task: Task) -> Prepared:
    """A snapshot, since the task deletes each model that it replaces."""
    assert task.model
    paths = {HEAD: store.model_path(task.id, task.model.version)}
    if task.model.tuned_by is not None:
        paths[TUNED_ENCODER] = store.tuned_encoder_path(task.id, task.model.tuned_by)
    if (vocabulary := store.vocabulary_path(task.id)).exists():
        paths[VOCABULARY] = vocabulary
    try:
        files = {name: path.read_bytes() for name, path in paths.items()}
    except FileNotFoundError as error:
        raise WeltError(f"The model of task {task.id} is being replaced; try again in a moment.") from error
    name = name_of_lender(task.key.project)
    point = StartingPoint(
        "task",
        name,
        pretrained=task.model.encoder,
        relational=task.shape.relational,
        lender_instance=instance_of(task.key.endpoint),
    )
    return Prepared(point, task.model.labels.keys() - {UNLABELLED}, files)
