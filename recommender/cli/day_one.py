"""The command that gives a task suggestions before it has annotations."""

from pathlib import Path
from typing import Any

import click

from recommender.cli import options
from recommender.cli.common import open_or_create_store, open_store
from recommender.errors import WeltError


@click.command("start-from")
@click.option("--terms", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="A table: term, label.")
@click.option("--model", metavar="NAME", help="A Hugging Face token-classification model, or a `welt train` folder.")
@click.option("--relations", is_flag=True, help="Take the relations of a `welt train` folder, not its entities.")
@click.option("--task", "lender", type=int, metavar="ID", help="Another task, by its id in /status.")
@click.option("--map", "pairs", multiple=True, metavar="FROM=TO", help="Renames a label; FROM= drops it. Repeatable.")
@click.option("--remove", is_flag=True, help="Remove the task's starting point.")
@options.encoding
@options.task
def start_from(
    terms: Path | None,
    model: str | None,
    relations: bool,
    lender: int | None,
    pairs: tuple[str, ...],
    remove: bool,
    encoding: str,
    data_dir: Path | None,
    **chosen: Any,
) -> None:
    """Suggest from a term list or another model until a task has annotations of its own."""
    from msgspec.structs import replace

    from recommender.cli.choosing import TaskChoice, lending_task, starting_target
    from recommender.day_one import preparing
    from recommender.day_one.labels import listed, read_label_map, translate
    from recommender.day_one.point import FADED_AT, StartingPoints, count_own
    from recommender.model.description import is_training_folder
    from recommender.tasks import Shape

    if sum([bool(terms), bool(model), lender is not None, remove]) != 1 or (remove and pairs):
        raise click.UsageError("Give one of --terms, --model and --task, with any --map, or else --remove.")
    is_trained = bool(model) and is_training_folder(Path(str(model)))
    if relations and not is_trained:
        raise click.UsageError("--relations goes with a --model that `welt train` made.")
    settings, store = open_store(data_dir) if remove or lender is not None else open_or_create_store(data_dir)
    choice = TaskChoice(**chosen)
    points = StartingPoints(store)
    if remove:
        if not (holders := [task for task in store.tasks.all() if points.has(task.id)]):
            raise WeltError("No task has a starting point; check --data-dir.")
        holder = choice.one(holders)
        points.remove(holder.id)
        click.echo(f"Removed the starting point of {holder.key}.")
        return

    lending = None if lender is None else lending_task(store, lender)
    shape = lending.shape if lending else Shape(relations)
    key = starting_target(store, settings, choice, relational=shape.relational, lender=lender)
    if lending:
        point, labels, files = preparing.from_task(store, lending)
    elif is_trained:
        point, labels, files = preparing.from_folder(Path(str(model)), relational=relations)
    else:
        point, labels, files = preparing.from_terms(terms, encoding) if terms else preparing.from_model(str(model))
    task = store.tasks.find(key)
    if task and count_own(task) >= FADED_AT:
        raise WeltError(f"{key} has {count_own(task):,} annotations, too many for a starting point; choose a new task.")
    project_labels = task.model.labels if task and task.model else {}
    label_map = read_label_map(pairs, labels, project_labels)
    points.put((task or store.tasks.register(key, shape)).id, replace(point, label_map=label_map), files)

    kept = translate(labels, label_map, project_labels)
    click.echo(f"{key} starts from {point.name}, until it has {FADED_AT} annotations of its own.")
    click.echo(f"Suggested: {listed([to if to == label else f'{label} as {to}' for label, to in kept.items()])}.")
    if others := labels - kept.keys() - label_map.keys():
        click.echo(f"Only if the project has them too: {listed(others)}.")
