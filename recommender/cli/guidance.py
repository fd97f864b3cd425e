"""Commands that say where curators' time is best spent."""

import json
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import click

from recommender.cli import options
from recommender.cli.common import learned_task, suggester
from recommender.errors import WeltError

_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def _limit(default: int) -> options.Decorator:
    return click.option("--limit", type=click.IntRange(1), default=default, show_default=True, help="How many to list.")


def _show(rows: list[dict[str, Any]], line: str, *, as_json: bool, if_none: str) -> None:
    """`line` is filled from each row. Users' text goes in with `!r`, so that it cannot control the terminal."""
    click.echo(json.dumps(rows, indent=2) if as_json else "\n".join(line.format(**row) for row in rows) or if_none)


@click.command("next")
@click.argument("inputs", nargs=-1)
@_limit(10)
@_as_json
@options.source
@options.task
def next_(
    inputs: tuple[str, ...],
    limit: int,
    as_json: bool,
    type_system: Path | None,
    encoding: str,
    split: str | None,
    data_dir: Path | None,
    **chosen: Any,
) -> None:
    """List the documents most worth annotating, by uncertainty and variety.

    It chooses among INPUTS (texts, CAS files, corpora or a project export), or else among the documents that
    INCEpTION has asked about.
    """
    from tqdm import tqdm

    from recommender.formats.preannotating import unannotated
    from recommender.formats.sources import Source
    from recommender.store.findings import begun_texts
    from trainer.guidance.selection import rank_documents

    sources = [Source(location, type_system, encoding, split, plain_text=True) for location in inputs]
    for source in sources:
        source.report_skipped_files()
    settings, store, task = learned_task(data_dir, chosen)
    names = {} if sources else store.sightings.names(task.id)
    if not (sources or names):
        raise WeltError("INCEpTION has asked about no document yet; start active learning there, or name an export.")
    begun = begun_texts(store.documents(task).values(), task.shape)
    documents = unannotated(sources, task.key, task.shape) if sources else store.sightings.read(task.id)
    waiting = tqdm((pair for pair in documents if pair[1].text not in begun), unit=" documents", disable=None)
    rows = [
        {"document": names.get(name, name), "worth": round(worth, 2), "unsure_of": list(terms)[:5]}
        for name, worth, terms in islice(rank_documents(waiting, partial(suggester(store, settings), task.id)), limit)
    ]
    _show(rows, "{worth:6.2f}  {document!r}  {unsure_of}", as_json=as_json, if_none="Every document has been begun.")


@click.command()
@_limit(50)
@_as_json
@options.task
def review(limit: int, as_json: bool, data_dir: Path | None, **chosen: Any) -> None:
    """List the labels that are likely mistakes, surest first."""
    from recommender.predictor import Predictor
    from trainer.guidance.reviewer import Reviewer

    settings, store, task = learned_task(data_dir, chosen)
    names = store.sightings.names(task.id)
    rows = [
        {
            "document": names.get(mistake.document, mistake.document),
            "position": mistake.annotated.position,
            "text": document.quote(mistake.annotated.position),
            "label": mistake.annotated.label,
            "suggested": mistake.instead,
            "score": round(mistake.score, 3),
        }
        for mistake, document in Reviewer(store, Predictor(store, settings)).review(task)[:limit]
    ]
    line = "{score:.2f}  {document!r} {position}  {text!r} is labelled {label!r}, but looks like {suggested!r}"
    _show(rows, line, as_json=as_json, if_none="No label looks like a mistake.")


@click.command()
@click.argument("corpus")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default="simulation.png", show_default=True)
@click.option("--documents", type=click.IntRange(2), default=300, show_default=True, help="The size of the project.")
@click.option(
    "--budget",
    type=click.IntRange(1),
    default=3000,
    show_default=True,
    help="Decisions; a strategy stops at its first update past this many.",
)
@click.option("--seed", default=0, show_default=True)
@click.option("--layer", help="Of CAS files that have several.")
@click.option("--feature", help="Of CAS files that have several.")
@_as_json
def simulate(
    corpus: str,
    out: Path,
    documents: int,
    budget: int,
    seed: int,
    layer: str | None,
    feature: str | None,
    as_json: bool,
) -> None:
    """Plot quality against effort for a curator who follows active learning, `welt next`, or random order.

    CORPUS is a folder with train and dev or test files, or anything that `welt import` reads.
    """
    from recommender.formats.splits import Corpus, pool_and_test
    from recommender.settings import load_settings
    from trainer.guidance import simulation
    from trainer.guidance.plotting import check_plot_path, plot_curves

    check_plot_path(out)
    pool, test = pool_and_test(Corpus(corpus, layer, feature), documents, seed)
    outcome = simulation.simulate(pool, test, load_settings().encoder, budget=budget, seed=seed)
    plot_curves(outcome, out)
    rows: list[dict[str, Any]] = [
        {"strategy": name, "decisions": outcome.decisions_needed(name), "curve": curve, "full_f1": outcome.full_f1}
        for name, curve in outcome.curves.items()
    ]
    if not as_json:
        click.echo(f"F1 with all {len(pool)} documents: {outcome.full_f1:.1f}. The plot is in {out}.")
        click.echo(f"Decisions until {outcome.target:.1f}, which is 95% of that:")
        rows = [row | {"decisions": row["decisions"] or "not reached"} for row in rows]
    _show(rows, "  {strategy}: {decisions}", as_json=as_json, if_none="")
