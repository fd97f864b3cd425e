"""The ways people really annotate, each beside full annotation with the same number of spans."""

import random
from collections.abc import Iterable, Iterator
from statistics import mean

import click

from benchmarks.corpora import SPANS, f1_after, load
from recommender.documents import Annotation, Document


def habits(documents: list[Document], seed: int) -> dict[str, Iterator[tuple[Document, list[Annotation]]]]:
    chooser, labels = random.Random(seed), sorted({span.label for d in documents for span in d.spans})

    def top_third(document: Document) -> list[Annotation]:
        stop = document.sentences[max(1, len(document.sentences) // 3) - 1][1]
        return [span for span in document.spans if span.end <= stop]

    return {
        "whole documents": ((d, list(d.spans)) for d in documents),
        "the top third": ((d, top_third(d)) for d in documents),
        "one label a document": (
            (d, [span for span in d.spans if span.label == labels[n % len(labels)]]) for n, d in enumerate(documents)
        ),
        "one span a document": ((d, [chooser.choice(d.spans)]) for d in documents if d.spans),
    }


def up_to(budget: int, work: Iterable[tuple[Document, list[Annotation]]]) -> Iterator[Document]:
    for document, spans in work:
        if budget > 0:
            yield SPANS.with_annotations(document, spans[:budget])
        budget -= len(spans)


@click.command(help=__doc__)
@click.argument("corpus", default="bc5cdr")
@click.option("--spans", default=200, show_default=True)
@click.option("--split", default="test", show_default=True)
@click.option("--seeds", default=3, show_default=True)
def main(corpus: str, spans: int, split: str, seeds: int) -> None:
    test, scores = load(corpus, split, 100), dict[str, list[float]]()
    for seed in range(seeds):
        for name, work in habits(load(corpus, "train", seed=seed), seed).items():
            scores.setdefault(name, []).append(f1_after(list(up_to(spans, work)), test))
    for name, f1 in scores.items():
        click.echo(f"{name}: F1 {mean(f1):.1f} from {f1}")


if __name__ == "__main__":
    main()
