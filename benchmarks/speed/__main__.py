"""Prints a Markdown table of every speed and memory target. Run it on idle cores.

Peer time is the peer's mean for one unseen abstract. WELT_ENCODER replaces the default encoder.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.speed import commands, learning, long_documents, predicting, resources
from benchmarks.speed.bench import ENCODER, Bench
from benchmarks.speed.rows import HEADER, Row

# Those up to `load` share a server. It comes last of them, since a nightly run outlasts a restart.
JOBS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "unseen": predicting.unseen,
    "sweep": predicting.sweep,
    "second": predicting.second_task,
    "edit20": learning.edit_among_few,
    "edit500": learning.edit_among_many,
    "train": learning.train_reply,
    "relations": long_documents.relations,
    "article": long_documents.article,
    "abandoned": long_documents.abandoned,
    "book": long_documents.book,
    "restart": commands.restart,
    "load": predicting.under_load,
    "help": commands.usage,
    "bulk": commands.bulk,
    "memory": resources.many_tasks,
    "peak": resources.share_of_peak,
}


@click.command(help=__doc__)
@click.option("--peer", metavar="URL", help="Of ariadne's TransformerNerClassifier.")
@click.option("--only", metavar="NAME,...", default=",".join(JOBS), help=f"Of {', '.join(JOBS)}.")
@click.option("--full", is_flag=True, help="Also finish the book, and teach the 50 tasks all of their abstracts.")
def main(peer: str | None, only: str, full: bool) -> None:
    if unknown := set(only.split(",")) - set(JOBS):
        raise click.UsageError(f"There is no row {min(unknown)!r}; choose from {', '.join(JOBS)}.")
    click.echo(f"Encoder: {ENCODER or 'the default'}\n\n{HEADER}")
    with TemporaryDirectory() as folder, closing(Bench(Path(folder), peer, full=full)) as bench:
        for name in (name for name in JOBS if name in only.split(",")):
            started = time.monotonic()
            for row in JOBS[name](bench):
                click.echo(row)
            click.echo(f"({name} took {time.monotonic() - started:.0f} s)", err=True)


if __name__ == "__main__":
    main()
