"""The quality of a default `welt serve` over HTTP, as means over seeds, for the rows that contain ONLY."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from benchmarks import SHARED
from tests.processes import Server

ROWS = [
    "ncbi-disease --train 20",
    "ncbi-disease --train 60 --read 0.33",
    "bc5cdr --train 5",
    "bc5cdr --train 20",
    "bc5cdr --train 100",
    "anatem --train 20",
    "scierc --train 50",
    "scierc --relations --train 50",
    "conll04 --relations --train 200 --test 288",
    "germeval2014 --train 300 --test 500",
]


def replay(url: str, row: str) -> dict[str, float]:
    corpus, *options = row.split()
    command = [sys.executable, SHARED / "tools/replay.py", "quality", url, SHARED / "corpora" / corpus, *options]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


@click.command(help=__doc__)
@click.argument("only", default="")
@click.option("--seeds", default=3, show_default=True)
def main(only: str, seeds: int) -> None:
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), threads=None) as server:
        for row in (row for row in ROWS if only in row):
            runs = [replay(server.url(), f"{row} --seed {seed}") for seed in range(seeds)]
            means = {name: round(statistics.mean(run[name] for run in runs), 3) for name in runs[0]}
            click.echo(f"{row}: {json.dumps(means)} from F1 {[run['f1'] for run in runs]}")


if __name__ == "__main__":
    main()
