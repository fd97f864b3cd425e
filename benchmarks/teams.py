"""Teams whose members each do a part of the same abstracts, with no wrong annotation."""

import random
from collections.abc import Callable, Sequence

import click

from benchmarks.corpora import SPANS, f1_after, load
from recommender.documents import Annotation
from recommender.store.consensus import reconcile_all
from recommender.store.copies import Copy, CopyKey, Stage

Selector = Callable[[Sequence[Annotation]], Sequence[Annotation]]


def select_label(label: str) -> Selector:
    return lambda spans: [span for span in spans if span.label == label]


@click.command(help=__doc__)
@click.option("--documents", "document_count", default=10, show_default=True)
@click.option("--split", default="test", show_default=True)
def main(document_count: int, split: str) -> None:
    gold, test, generator = load("bc5cdr", "train", document_count), load("bc5cdr", split, 100), random.Random(0)
    teams: dict[str, list[Selector]] = {
        "one annotator does everything": [list],
        "two more have done only the diseases": [list, select_label("Disease"), select_label("Disease")],
        "one does the chemicals, another the diseases": [select_label("Chemical"), select_label("Disease")],
        "one more accepts three suggestions a document": [list, lambda s: generator.sample(s, min(3, len(s)))],
    }
    for name, team in teams.items():
        copies = [
            Copy(CopyKey(f"{index:04}", str(user), Stage.IN_PROGRESS), SPANS.with_annotations(document, spans))
            for index, document in enumerate(gold)
            for user, select in enumerate(team)
            if (spans := select(document.spans))
        ]
        merged = list(reconcile_all(copies, SPANS).values())
        click.echo(f"{name}: {sum(len(document.spans) for document in merged)} learned, F1 {f1_after(merged, test)}")


if __name__ == "__main__":
    main()
