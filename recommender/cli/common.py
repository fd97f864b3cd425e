"""What the commands that work on a data folder share."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recommender.errors import WeltError

if TYPE_CHECKING:
    from recommender.documents import Document, Suggestion
    from recommender.predictor import Predictor
    from recommender.settings import Settings
    from recommender.store.store import Store
    from recommender.store.tasks import Task


def open_store(data_dir: Path | None) -> "tuple[Settings, Store]":
    """Never starts a new store, since `data_dir` may be mistyped."""
    from recommender.operations.restore import open_whole_store
    from recommender.settings import load_settings

    settings = load_settings(data_dir=data_dir)
    return settings, open_whole_store(settings.data_dir)


def open_or_create_store(data_dir: Path | None) -> "tuple[Settings, Store]":
    """For commands that add data, which may run before the first `welt serve`."""
    from recommender.settings import load_settings
    from recommender.store.data_directory import check_may_initialize
    from recommender.store.store import Store, has_store

    settings = load_settings(data_dir=data_dir)
    check_may_initialize(settings.data_dir)
    if has_store(settings.data_dir):
        return open_store(data_dir)
    store = Store(settings.data_dir)
    click.echo(f"Started a new store in {settings.data_dir}. If a server has one, give its --data-dir.", err=True)
    return settings, store


def is_served(store: "Store") -> bool:
    from recommender.store.store import ServerMarker

    return ServerMarker(store.folder).running_url() is not None


def when_learned(store: "Store") -> str:
    return "The server learns it now." if is_served(store) else "No server is running; it learns at its next start."


def taught(store: "Store") -> "list[Task]":
    return [task for task in store.tasks.all() if store.copies.count_documents(task.id)]


def catch_up(store: "Store", settings: "Settings", tasks: "list[Task]") -> None:
    """Has what the tasks hold now learned: by the server if one runs, and otherwise here."""

    def is_behind() -> bool:
        return any(store.tasks.get(task.id).learned_revision < task.revision for task in tasks)

    if is_behind():
        click.echo("Learning the latest annotations first.", err=True)
    while is_behind() and is_served(store):
        time.sleep(0.2)
    if is_behind():
        from trainer.quick.learner import Learner

        learner = Learner(store, settings)
        learner.catch_up()
        while learner.replace_an_interim_model():
            pass
        learner.reviewer.score_when_idle()


def learned_task(data_dir: Path | None, chosen: dict[str, Any]) -> "tuple[Settings, Store, Task]":
    """The chosen task, with a model of all that its project holds now, or else with a starting point."""
    from recommender.cli.choosing import TaskChoice
    from recommender.day_one.point import StartingPoints

    settings, store = open_store(data_dir)
    points, choice, able = StartingPoints(store), TaskChoice(**chosen), taught(store)
    if not choice.among(able):
        able += [task for task in store.tasks.all() if points.has(task.id) and task not in able]
    task = choice.one(able, prefer_spans=True)
    catch_up(store, settings, TaskChoice(task.key.project, endpoint=task.key.endpoint).among(store.tasks.all()))
    task = store.tasks.get(task.id)
    if task.model is None and (task.error or not points.has(task.id)):
        raise WeltError(f"{task.key} has no model. {task.error or 'Annotate or import more documents first.'}")
    return settings, store, task


def suggester(
    store: "Store", settings: "Settings", given: "Predictor | None" = None
) -> "Callable[[int, Document], list[Suggestion]]":
    """Takes a task's id, and reads the task each time, since a running server deletes the models that it replaces."""
    from recommender.predictor import ModelUnavailableError, Predictor

    predictor = given or Predictor(store, settings)

    def suggest(task_id: int, document: "Document") -> "list[Suggestion]":
        try:
            return predictor.suggest(store.tasks.get(task_id), document).suggestions
        except ModelUnavailableError:
            catch_up(store, settings, [store.tasks.get(task_id)])
            if error := store.tasks.get(task_id).error:
                raise WeltError(error) from None
            return predictor.suggest(store.tasks.get(task_id), document).suggestions

    return suggest
