"""Commands that read and write annotated files."""

import logging
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from recommender.cli import options
from recommender.cli.common import learned_task, open_or_create_store, open_store, suggester, when_learned
from recommender.errors import WeltError

if TYPE_CHECKING:
    from recommender.documents import Document, Suggestion
    from recommender.formats.preannotating import Step
    from recommender.formats.sources import Source
    from recommender.tasks import Shape

logger = logging.getLogger(__name__)

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("file")
@click.option("--json", "as_json", is_flag=True, help="Print every count, as JSON.")
@options.source
def inspect(file: str, as_json: bool, type_system: Path | None, encoding: str, split: str | None) -> None:
    """List the layers, features and labels in FILE."""
    import msgspec

    from recommender.formats.inspecting import describe, take_inventory
    from recommender.formats.sources import Source

    source = Source(file, type_system, encoding, split)
    source.report_skipped_files()
    groups = take_inventory(source)
    if not groups:
        raise WeltError(f"{file} holds no documents; check that it is the file you meant.")
    click.echo(msgspec.json.format(msgspec.json.encode(groups)) if as_json else "\n".join(describe(groups)))


@click.command("import")
@click.argument("file")
@click.option("--partial", is_flag=True, help="The documents are only partly annotated.")
@click.option("--name", help="What the import is called.  [default: the file's name, or the project's]")
@click.option("--remove", is_flag=True, help="Remove the import called FILE.")
@click.option("--from-layer", help="The file's layer, if not the task's; of a corpus, entities or relations.")
@click.option("--from-feature", help="The file's feature or column, if not the task's.")
@options.source
@options.task
def import_(
    file: str,
    partial: bool,
    name: str | None,
    remove: bool,
    from_layer: str | None,
    from_feature: str | None,
    type_system: Path | None,
    encoding: str,
    split: str | None,
    data_dir: Path | None,
    **chosen: Any,
) -> None:
    """Teach a task the annotations in FILE.

    FILE is an INCEpTION export, a CAS file, CoNLL, JSON Lines, a folder or ZIP of those, or hf:DATASET.
    """
    from recommender.cli.choosing import TaskChoice, import_target
    from recommender.formats.importing import get_origin, import_names, prepare, put_import, remove_import
    from recommender.formats.sources import Source
    from recommender.formats.split_names import TRAIN

    settings, store = open_store(data_dir) if remove else open_or_create_store(data_dir)
    choice = TaskChoice(**chosen)
    if remove:
        name = name or file
        imports = {task.id: import_names(store, task) for task in store.tasks.all()}
        if not (holders := [task for task in store.tasks.all() if name in imports[task.id]]):
            known = ", ".join(sorted({repr(known) for names in imports.values() for known in names})) or "none"
            raise WeltError(f"No import is called {name!r}; name one that there is ({known}).")
        remove_import(store, task := choice.one(holders), name)
        click.echo(f"Removed {name!r} from {task.key}. {when_learned(store)}")
        return

    source = Source(file, type_system, encoding, split)
    if source.splits and split is None:
        source = source.select_split(TRAIN)
    source.report_skipped_files()
    key, shape, reader = import_target(store, settings, choice, source, from_layer, from_feature)
    is_name_explicit, name = bool(name), (name or source.name).replace("/", "-")
    prepared = prepare(reader.copies(), name, key, shape, partial=partial)
    copies, labels, changed, removed_count, exclusions = put_import(
        store, key, shape, name, prepared, origin=get_origin(source), is_name_explicit=is_name_explicit
    )
    if not changed:
        click.echo(f"{name!r} is already in {key}; nothing changed.")
        return
    stages = Counter(copy.stage.replace("_", " ") for copy in copies)
    click.echo(
        f"Imported {len({copy.document for copy in copies}):,} document(s) as {name!r} into {key} "
        f"(copies: {', '.join(f'{n:,} {stage}' for stage, n in sorted(stages.items()))}). {when_learned(store)}"
    )
    if removed_count:
        click.echo(f"Removed {removed_count:,} text(s) that only the earlier import of this name had.")
    for exclusion in exclusions:
        click.echo(exclusion)
    click.echo(f"Commonest labels: {', '.join(f'{label!r} {n:,}' for label, n in labels.most_common(5))}.")


@click.command()
@click.option("--out", required=True, type=_PATH, help="A .jsonl or .jsonl.gz file.")
@options.task
def export(out: Path, data_dir: Path | None, **chosen: Any) -> None:
    """Write a task's training data as JSON Lines."""
    from recommender.cli.choosing import TaskChoice
    from recommender.formats.jsonl import is_jsonl, write_jsonl

    if not is_jsonl(out):
        raise WeltError(f"The export is JSON Lines; end the name {out.name!r} with .jsonl or .jsonl.gz.")
    _, store = open_store(data_dir)
    with_data = [
        t for t in store.tasks.all() if store.copies.count_documents(t.id) or store.provenance.count_exclusions(t.id)
    ]
    task = TaskChoice(**chosen).one(with_data)
    write_jsonl(out, (documents := store.documents(task)).items())
    click.echo(f"Wrote {len(documents):,} document(s) of {task.key} to {out}.")
    for exclusion in store.provenance.count_exclusions(task.id):
        click.echo(exclusion)


@click.command()
@click.argument("inputs", nargs=-1, required=True)
@click.option("--out", required=True, type=_PATH, help="A new folder for XMI, or a .jsonl or .jsonl.gz file.")
@click.option("--relations/--no-relations", default=True, help="Whether to join the spans too.  [default: relations]")
@options.source
@options.task
def predict(
    inputs: tuple[str, ...],
    out: Path,
    relations: bool,
    type_system: Path | None,
    encoding: str,
    split: str | None,
    data_dir: Path | None,
    **chosen: Any,
) -> None:
    """Pre-annotate INPUTS: texts, CAS files or corpora, or folders or ZIPs of them.

    If the first is a folder from `welt train`, its model does the work, and otherwise a task's.
    """
    from recommender.formats.preannotating import preannotate
    from recommender.formats.sources import Source, load_type_system
    from recommender.model.description import is_training_folder
    from recommender.settings import load_settings
    from recommender.store.store import Store, has_store

    folder = Path(inputs[0]) if is_training_folder(Path(inputs[0])) else None
    if not (inputs := inputs[bool(folder) :]):
        raise click.UsageError("Name the files to annotate after the model's folder.")
    sources = [Source(location, type_system, encoding, split, plain_text=True) for location in inputs]
    if any(_is_part_of_input(out, Path(location)) for location in inputs):
        raise WeltError(f"{out} is an input; give another --out, or delete it if it is the output of an earlier run.")
    for source in sources:
        source.count()  # Refuses a wrong path before the models take their time to load.
    unread_names = [name for source in sources for name in _report_unread_inputs(source)]
    steps = _folder_steps(folder, chosen, relations) if folder else _task_steps(data_dir, chosen, relations)
    # A trained directory needs no data directory, and its output may go to another machine's server.
    data_directory = load_settings(data_dir=data_dir).data_dir
    model_outputs = Store(data_directory).model_outputs if has_store(data_directory) else None
    given_types = load_type_system(type_system) if type_system else None
    outcome = preannotate(sources, steps, out, given_types, model_outputs=model_outputs, marks_xmi=bool(folder))
    layers = " and ".join(f"{step.layer}.{step.feature}" for step in steps)
    click.echo(f"Wrote {outcome.documents:,} document(s) to {out}, with {outcome.annotations:,} new {layers}.")
    if skipped_count := outcome.skipped + len(unread_names):
        raise WeltError(f"{skipped_count:,} file(s) were skipped; correct them as told above, and predict those.")
    if not outcome.documents:
        raise WeltError("The inputs hold no documents; `welt inspect` shows what a file holds.")


@click.command()
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--remove", is_flag=True, help="Remove the task's vocabulary.")
@options.encoding
@options.task
def vocabulary(file: Path | None, remove: bool, encoding: str, data_dir: Path | None, **chosen: Any) -> None:
    """Give a concept task the identifiers and names in FILE, a TSV or CSV."""
    import msgspec

    from recommender.cli.choosing import TaskChoice
    from recommender.formats.vocabulary import read_vocabulary
    from recommender.store.files import write_atomically

    if remove == bool(file):
        raise click.UsageError("Give either a FILE or --remove.")
    _, store = open_store(data_dir)
    tasks = [task for task in store.tasks.all() if not task.shape.relational]
    if file:
        task, entries = TaskChoice(**chosen).one(tasks), read_vocabulary(file, encoding)
        with write_atomically(store.vocabulary_path(task.id)) as written:
            written.write(msgspec.json.encode(entries))
        done = f"Gave {len(entries):,} name(s) of {len(dict(entries)):,} concept(s) to"
    else:
        if not (holders := [task for task in tasks if store.vocabulary_path(task.id).exists()]):
            raise WeltError("No task has a vocabulary; check --data-dir.")
        task = TaskChoice(**chosen).one(holders)
        store.vocabulary_path(task.id).unlink()
        done = "Removed the vocabulary of"
    store.tasks.request_update(task.id)
    click.echo(f"{done} {task.key}. {when_learned(store)}")


def _is_part_of_input(output_path: Path, input_path: Path) -> bool:
    output_path, input_path = output_path.resolve(), input_path.resolve()
    return output_path == input_path or (output_path.is_file() and output_path.is_relative_to(input_path))


def _report_unread_inputs(source: "Source") -> list[str]:
    """Logs the files and project documents that get no prediction. Returns those that make the command fail."""
    from recommender.store.copies import Stage

    names = source.report_skipped_files()
    if source.project:
        uploaded_names = {item.name for item in source.items() if item.stage == Stage.PREANNOTATED}
        for name in sorted(source.project.document_states.keys() - uploaded_names):
            logger.warning("Skipped %r in %s: the export lacks its INITIAL_CAS; give its text.", name, source.location)
            names.append(name)
    return names


def _folder_steps(folder: Path, chosen: dict[str, Any], relations: bool) -> "list[Step]":
    """In XMI, spans go to the layer and feature that were given, or else to INCEpTION's own generic layers."""
    from recommender.formats.preannotating import Step
    from recommender.model.bulk import bulk_cache, read_ahead
    from recommender.model.folder import TrainedModel
    from recommender.tasks import names_layer

    def suggest(shape: "Shape", document: "Document") -> "list[Suggestion]":
        return model.suggest(document, shape).suggestions

    model = TrainedModel.load(folder, bulk_cache())
    names = [(chosen["layer"] or "custom.Span", chosen["feature"] or "label"), ("custom.Relation", "label")]
    if names_layer(names[0][0], names[1][0]):
        raise WeltError(f"With a trained directory, --layer names the span layer; relations go to {names[1][0]}.")
    return [
        Step(*names[shape.relational], shape, partial(suggest, shape), partial(read_ahead, model.encoder))
        for shape in model.shapes[: 1 + relations]
    ]


def _task_steps(data_dir: Path | None, chosen: dict[str, Any], relations: bool) -> "list[Step]":
    from recommender.formats.preannotating import Step
    from recommender.model.bulk import bulk_cache, read_ahead
    from recommender.predictor import Predictor
    from recommender.store.siblings import relation_task

    settings, store, task = learned_task(data_dir, chosen)
    joining = relation_task(store, task) if relations and not task.shape.relational else None
    predictor = Predictor(store, settings, bulk_cache())  # In the server's cache, these texts would oust its own.
    suggest = suggester(store, settings, predictor)

    def prepare(documents: "list[Document]") -> None:
        if model := store.tasks.get(task.id).model:
            with suppress(WeltError):  # If the encoder does not load, `suggest` sees to it.
                read_ahead(predictor.encoder(task.id, model.encoder, model.tuned_by), documents)

    return [Step(t.key.layer, t.key.feature, t.shape, partial(suggest, t.id), prepare) for t in (task, joining) if t]
