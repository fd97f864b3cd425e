"""Two annotators who each get a fifth of the labels wrong, with and without a curated copy, beside gold alone."""

import random

import click
from msgspec.structs import replace

from benchmarks.corpora import SPANS, f1_after, load, with_wrong_labels
from recommender.store.consensus import CURATOR, reconcile_all
from recommender.store.copies import Copy, CopyKey, Stage


@click.command(help=__doc__)
@click.option("--documents", default=50, show_default=True)
def main(documents: int) -> None:
    gold = [replace(document, complete=True) for document in load("bc5cdr", "train", documents)]
    test, chooser = load("bc5cdr", "test", 100), random.Random(0)

    def copies(versions: list, annotator: str, stage: Stage) -> list[Copy]:
        return [Copy(CopyKey(f"{number:04}", annotator, stage), version) for number, version in enumerate(versions)]

    first, second = (copies(with_wrong_labels(gold, 0.2, chooser), name, Stage.FINISHED) for name in "ab")
    curated = copies(gold, CURATOR, Stage.CURATED)
    for name, stored in {
        "gold alone": curated,
        "two annotators and a curated copy": first + second + curated,
        "two annotators": first + second,
        "one annotator": first,
    }.items():
        reconciled = reconcile_all(sorted(stored, key=lambda copy: copy.key), SPANS)
        click.echo(f"{name}: F1 {f1_after(list(reconciled.values()), test)}")


if __name__ == "__main__":
    main()
