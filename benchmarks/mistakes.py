"""With 5% of `bc5cdr`'s labels flipped, how many of the first 50 doubts are flips."""

import random

import click

from benchmarks.corpora import SPANS, frozen, load, with_wrong_labels
from trainer.guidance.mistakes import find_doubts
from trainer.language import ENGLISH_ENCODER
from trainer.lessons.lesson import Lesson


@click.command(help=__doc__)
@click.option("--documents", default=100, show_default=True)
def main(documents: int) -> None:
    gold = load("bc5cdr", "train", documents)
    noisy = with_wrong_labels(gold, 0.05, random.Random(0))
    flips = {d: set(d.spans) - set(original.spans) for d, original in zip(noisy, gold, strict=True)}
    found = find_doubts(Lesson(noisy, SPANS, frozen(ENGLISH_ENCODER)))
    listed = sorted((-doubt.instead.score, doubt.annotated in flips[d]) for d in found for doubt in found[d])
    click.echo(f"{sum(map(len, flips.values()))} flips; of {len(listed)} doubts, {sum(f for _, f in listed)} are flips")
    click.echo(f"Of the first 50: {sum(is_flip for _, is_flip in listed[:50])}")


if __name__ == "__main__":
    main()
