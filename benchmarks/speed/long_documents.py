"""Documents far longer than an abstract."""

import time
from collections.abc import Iterator
from contextlib import suppress
from statistics import median

from benchmarks.speed.bench import Bench
from benchmarks.speed.meters import processor_seconds
from benchmarks.speed.rows import Row, duration, under, within
from benchmarks.speed.texts import Text, load, up_to

_ENTITIES, _SENTENCES = 2000, 10_000
_PATIENCE, _WATCHED_SECONDS, _QUIET_SECONDS = 25, 2, 4


def relations(bench: Bench) -> Iterator[Row]:
    task, (joined,) = bench.ready(bench.relations), load("bc5cdr", "train", 1, join=_ENTITIES // 10)

    def per_thousand_tokens(entities: int) -> float:
        text = up_to(joined, sorted(joined.spans)[entities - 1][1])
        question = task.question(text)
        task.post("predict", question)
        bench.rest()
        return 1000 * median(task.post("predict", question).seconds for _ in range(3)) / len(text.tokens)

    short, long = per_thousand_tokens(_ENTITIES // 10), per_thousand_tokens(_ENTITIES)
    method = f"Against {_ENTITIES // 10} entities; encoded beforehand, so that the encoder hides nothing"
    yield within(f"Relations among {_ENTITIES:,} entities, per 1,000 tokens", long, short, 1.5, method)


def article(bench: Bench) -> Iterator[Row]:
    text = max(load("linnaeus", "test", 100), key=lambda text: len(text.tokens))
    return _first_and_later(bench, "An article", text, "The longest of the `linnaeus` test set", finish=True)


def book(bench: Bench) -> Iterator[Row]:
    (joined,) = load("linnaeus", "train", 1, join=50)
    text = up_to(joined, joined.sentences[_SENTENCES - 1][1])
    yield from _first_and_later(bench, "A book", text, f"{_SENTENCES:,} sentences of `linnaeus`", finish=bench.full)
    bench.close()  # Or it would go on encoding.


def _first_and_later(bench: Bench, name: str, text: Text, method: str, *, finish: bool) -> Iterator[Row]:
    task = bench.ready(bench.few)
    question = task.question(text)
    first = task.post("predict", question)
    yield under(f"{name} of {len(text.tokens):,} tokens", first.seconds, _PATIENCE, method)
    if finish:
        started = time.monotonic()
        bench.rest(patience=1800)
        method = f"{time.monotonic() - started:.0f} s later; complete if none is from strings and a third has no more"
        later, last = task.post("predict", question), task.post("predict", question)
        is_complete = b"annotated before" not in later.content and later.suggestions == last.suggestions
        ours, before = (
            f"{duration(later.seconds)}, {later.suggestions:,} suggestions",
            f"{first.suggestions:,} at first",
        )
        met = is_complete and later.seconds < _PATIENCE
        yield Row(f"{name}, asked again", ours, before, target="Complete", met=met, method=method)


def abandoned(bench: Bench) -> Iterator[Row]:
    task = bench.ready(bench.few)
    (text,) = load("bc5cdr", "dev", 1, join=150)
    time.sleep(_QUIET_SECONDS)  # A quiet server begins to read ahead, which is no cost of this request.
    bench.rest()
    with suppress(TimeoutError):
        task.post("predict", task.question(text), patience=1)
        yield Row("An abandoned request", "Answered before the client hung up")
        return
    time.sleep(0.5)
    before = processor_seconds(bench.server.process.pid)
    time.sleep(_WATCHED_SECONDS)
    spent = processor_seconds(bench.server.process.pid) - before
    method = (
        f"{len(text.tokens):,} tokens, hung up on after 1 s; processor time in {_WATCHED_SECONDS} s, from 0.5 s later"
    )
    time.sleep(_QUIET_SECONDS)
    yield under("An abandoned request", spent, 0.25, method)
