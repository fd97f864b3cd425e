"""Commands that train and judge models on a corpus, apart from any server."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from recommender.architectures import Architecture
from recommender.cli import options

if TYPE_CHECKING:
    from recommender.formats.splits import Corpus

_MODELS = click.Choice(get_args(Architecture))
_FOLDER = click.Path(file_okay=False, path_type=Path)
_CORPUS_OPTIONS = ("layer", "feature", "type_system", "encoding")

_corpus = options.together(
    click.option("--layer", help="Of CAS files. A relation layer brings its entities along."),
    click.option("--feature", help="The feature or column that holds the labels."),
    options.type_system,
    options.encoding,
)
_symmetric = click.option("--symmetric", multiple=True, metavar="LABEL", help="A relation without a direction.")
_recipe = options.together(
    click.option("--encoder", help="A Hugging Face model or a folder.  [default: bert-base-cased; for span, RoBERTa]"),
    click.option("--epochs", type=int),
    click.option("--batch-size", type=int),
    click.option("--learning-rate", type=float, help="Of the encoder."),
    click.option("--head-learning-rate", type=float),
    click.option("--frozen", is_flag=True, help="Train the head alone, which takes minutes and not hours."),
    _symmetric,
    click.option("--set", "others", multiple=True, metavar="NAME=VALUE", help="Any other setting in docs/training.md."),
)


def _take_corpus(location: str, given: dict[str, Any]) -> "Corpus":
    from recommender.formats.splits import Corpus

    return Corpus(location, *(given.pop(name) for name in _CORPUS_OPTIONS))


def _settings(given: dict[str, Any]) -> dict[str, Any]:
    others = {name.replace("-", "_"): value for name, _, value in (pair.partition("=") for pair in given["others"])}
    if "model" in others:
        raise click.UsageError("Choose the model with --model.")
    return {name: value for name, value in given.items() if name != "others"} | others


@contextmanager
def _progress(description: str) -> Iterator[Callable[[float], None]]:
    """Also shows in a log file, once a minute."""
    from tqdm import tqdm

    shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
    interval, bar = 1 if sys.stderr.isatty() else 60, None
    with ExitStack() as stack:

        def show(done: float) -> None:
            nonlocal bar
            if bar is None:  # A run that goes on starts part of the way, which must not count towards its speed.
                bar = stack.enter_context(
                    tqdm(desc=description, total=1, initial=done, bar_format=shape, mininterval=interval)
                )
            bar.update(done - bar.n)

        yield show
        show(1)


@click.command()
@click.argument("corpus")
@click.option("--out", required=True, type=_FOLDER, help="A new folder, or that of a run to go on with.")
@click.option("--model", type=_MODELS, default="span", show_default=True)
@click.option("--weighting", help="none, welt, ins, isns or ens; for relations also ner, re, nere or pos-weight.")
@click.option("--seed", type=int, help="[default: 0]")
@click.option("--with-dev", is_flag=True, help="Train on the dev split too. Scores are then not calibrated.")
@_recipe
@_corpus
def train(corpus: str, out: Path, with_dev: bool, **given: Any) -> None:
    """Train a model on CORPUS, by default with its paper's settings.

    CORPUS is a folder with train, dev and test files, or anything that `welt import` reads.
    """
    from trainer.recipe import recipe_for
    from trainer.training import train_model

    source = _take_corpus(corpus, given)
    recipe = recipe_for(**_settings(given))
    documents, dev = source.train_and_dev()
    if with_dev:
        documents, dev = documents + dev, []
    click.echo(f"Training {recipe.model} on {len(documents):,} document(s) for {recipe.epochs} epoch(s).", err=True)
    with _progress("Training") as on_step:
        train_model(documents, recipe, out, dev=dev, on_step=on_step)
    click.echo(f"The model is in {out}. Score it with `welt evaluate`, and use it with `welt predict`.")


@click.command()
@click.argument("folder", metavar="DIR", type=_FOLDER)
@click.argument("corpus")
@click.option("--split", default="test", show_default=True, help="Where the corpus has splits.")
@click.option("--include-training", is_flag=True, help="Also score documents that the model was trained on.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure, as JSON.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a report with plots.")
@_symmetric
@_corpus
def evaluate(
    folder: Path,
    corpus: str,
    split: str,
    include_training: bool,
    as_json: bool,
    html: Path | None,
    symmetric: tuple[str, ...],
    **given: Any,
) -> None:
    """Score the model in DIR on the finished documents of CORPUS."""
    import msgspec
    from tqdm import tqdm

    from recommender.model.bulk import bulk_cache
    from recommender.model.folder import TrainedModel
    from recommender.store.files import write_atomically
    from trainer.measures.html import render
    from trainer.measures.text import describe
    from trainer.training import check_gold_labels, documents_to_score, evaluate_model

    model = TrainedModel.load(folder, bulk_cache())
    documents = documents_to_score(model, _take_corpus(corpus, given), split, include_training=include_training)
    scores = evaluate_model(model, tqdm(documents, unit=" documents", disable=None), symmetric=symmetric)
    check_gold_labels(model, scores, symmetric)
    click.echo(msgspec.json.format(msgspec.json.encode(scores)) if as_json else describe(scores))
    if html:
        with write_atomically(html) as file:
            file.write(render(scores, f"{folder.resolve().name} on {Path(corpus).resolve().name}").encode())


def _listed(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(part.strip() for value in values for part in value.split(",") if part.strip()))


@click.command()
@click.argument("corpus")
@click.option("--model", "--models", "models", multiple=True, callback=_listed, help="With commas.  [default: span]")
@click.option(
    "--weighting",
    "--weightings",
    "weightings",
    multiple=True,
    callback=_listed,
    help="With commas.  [default: none,welt; with several models, each one's own]",
)
@click.option("--seeds", type=click.IntRange(2, 100), default=3, show_default=True, help="How many.")
@click.option("--out", type=_FOLDER, help="Keeps each run's result, so that a stopped comparison can go on.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure, as JSON.")
@_recipe
@_corpus
def compare(
    corpus: str, models: list[str], weightings: list[str], seeds: int, out: Path | None, as_json: bool, **given: Any
) -> None:
    """Train several weightings or models on CORPUS, and say which differences are more than chance.

    Each is compared with the first. With WELT_REDIS_URL, any `welt worker` takes its share.
    """
    import msgspec

    from recommender.jobs import COMPARISON_QUEUE, connect_queue
    from recommender.settings import load_settings
    from recommender.store.files import scratch_folder
    from trainer import comparing
    from trainer.measures.intervals import describe_summary, summarise
    from trainer.recipe import recipe_for

    source, redis_url = _take_corpus(corpus, given), load_settings().redis_url
    chosen: Sequence[str | None] = [*weightings] or ([None] if len(models) > 1 else ["none", "welt"])
    recipes = [recipe_for(model, **{"weighting": w} | _settings(given)) for model in models or ["span"] for w in chosen]
    splits = comparing.Splits(*source.train_dev_and_test())
    queue = connect_queue(redis_url, COMPARISON_QUEUE) if redis_url else None
    with scratch_folder() as scratch, _progress(f"{len(recipes) * seeds} runs") as on_progress:
        results = comparing.compare(splits, recipes, seeds, out or scratch, queue=queue, on_progress=on_progress)
    summary = summarise({f"{r.model} {r.weighting}": runs for r, runs in zip(recipes, results, strict=True)})
    click.echo(msgspec.json.format(msgspec.json.encode(summary)) if as_json else describe_summary(summary))
