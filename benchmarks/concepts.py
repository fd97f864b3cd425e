"""Concept accuracy on gold `ncbi-disease` mentions, from the training annotations alone, beside exact match."""

from collections import Counter, defaultdict

import click

from benchmarks.corpora import SPANS, load
from recommender.documents import UNLABELLED
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.encoder.pretrained import Encoder
from recommender.model.encoder.reading import Reading
from recommender.model.suggesting import suggest
from recommender.store.cache import scratch_cache
from trainer.fitting import fit
from trainer.language import ENGLISH_ENCODER
from trainer.lessons.lesson import Lesson
from trainer.measures.linking import score_links


@click.command(help=__doc__)
@click.option("--split", default="test", show_default=True)
def main(split: str) -> None:
    # The encoder only finds mentions. They are given here, so one layer does, at an eighth of the cost.
    encoder = FrozenEncoder(Encoder(ENGLISH_ENCODER, Reading(layers=1)), scratch_cache())
    taught = load("ncbi-disease", "train", feature="concept")
    model, seen, hits = fit(Lesson(taught, SPANS, encoder)), defaultdict(Counter), Counter()
    for document in taught:
        for span in document.spans:
            seen[document.text[span.begin : span.end].lower()][span.label] += 1
    gold, links = [], defaultdict(list)
    for number, document in enumerate(load("ncbi-disease", split, feature="concept")):
        empty = SPANS.with_annotations(document, (span._replace(label=UNLABELLED) for span in document.spans))
        suggested = dict(suggestion.annotation for suggestion in suggest(model, encoder, empty).suggestions)
        for span in document.spans:
            commonest = seen[document.text[span.begin : span.end].lower()].most_common(1)
            hits["mentions"] += 1
            hits["suggested"] += span.position in suggested
            hits["right"] += suggested.get(span.position) == span.label
            hits["right by exact match"] += span.label in dict(commonest)
            gold.append((number, span.label))
            links["exact match"] += [(number, concept) for concept, _ in commonest]
            links["ours"] += [(number, suggested[span.position])] if span.position in suggested else []
    for name, count in hits.items():
        click.echo(f"{name}: {count} ({count / hits['mentions']:.1%})")
    for name, predicted in links.items():
        click.echo(f"strict linking F1, {name}: {score_links(gold, predicted).f1:.1f}")


if __name__ == "__main__":
    main()
