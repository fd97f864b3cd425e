"""The `welt` command."""

import gzip
import json
import subprocess
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch

from benchmarks import SHARED
from benchmarks.speed.bench import Bench
from benchmarks.speed.meters import resident_memory, sampling
from benchmarks.speed.rows import Row, duration, under, within
from benchmarks.speed.texts import TWINS, twin_ending
from tests.processes import WELT, environment
from tests.toy import write_tiny_encoder

_ORIGINALS = 10
_USUAL = {"import": 1000, "predict": 200, "evaluate": 200}
"""Importing is so quick that fewer documents would be lost in the noise of starting."""


class _Cost(NamedTuple):
    seconds: float
    megabytes: float


def usage(bench: Bench) -> Iterator[Row]:
    yield under("`welt --help`", median(_welt("--help").seconds for _ in range(5)), 0.5, "Median of 5")


def restart(bench: Bench) -> Iterator[Row]:
    task = bench.few
    bench.close()
    started = time.perf_counter()
    bench.start()
    yield under("A restart until `/healthz`", time.perf_counter() - started, 10, "From starting `welt serve`")
    first, *later = (task.predict(text).seconds for text in bench.taught)
    method = f"Sent at once; the next {len(later)} abstracts, all encoded before, take {duration(median(later))} each"
    yield Row("The first prediction after it", duration(first), method=method)


def bulk(bench: Bench) -> Iterator[Row]:
    bench.close()
    folder, model = bench.folder, bench.folder / "model"
    threads, encoder = torch.get_num_threads(), write_tiny_encoder(folder / "tiny-encoder")
    torch.set_num_threads(threads)  # Writing it leaves one.
    _welt("train", _corpus(folder, "train", _ORIGINALS), "--out", model, "--encoder", encoder, "--frozen")

    def run(name: str, size: int) -> _Cost:
        corpus, task = _corpus(folder, "test", size), ["--project", 1, "--layer", "custom.Span", "--feature", "label"]
        arguments: dict[str, list[object]] = {
            "import": [corpus, *task, "--data-dir", folder / f"imported-{size}"],
            "predict": [model, corpus, "--out", folder / f"predicted-{size}.jsonl"],
            "evaluate": [model, corpus],
        }
        return _welt(name, *arguments[name])

    for name, size in _USUAL.items():
        start, usual, large = (run(name, count) for count in (_ORIGINALS, size, 10 * size))
        each = max(usual.seconds - start.seconds, 0) / (size - _ORIGINALS)
        each_of_more = max(large.seconds - start.seconds, 0) / (10 * size - _ORIGINALS)
        method = (
            f"{duration(large.seconds)} against {duration(usual.seconds)} for {size:,}, each less the "
            f"{duration(start.seconds)} for {_ORIGINALS}; a tiny encoder; {TWINS}"
        )
        yield within(f"`welt {name}` of {10 * size:,} abstracts, each", each_of_more, each, 1.5, method)
        growth, peaks = large.megabytes / usual.megabytes, (f"{large.megabytes:.0f} MB", f"{usual.megabytes:.0f} MB")
        yield Row(f"`welt {name}`, peak memory", *peaks, growth, "At most 1.25 times", growth <= 1.25, "The same runs")


def _corpus(folder: Path, split: str, size: int) -> Path:
    with gzip.open(SHARED / "corpora/bc5cdr" / f"{split}.jsonl.gz") as lines:
        originals = [json.loads(line) for line in islice(lines, _ORIGINALS)]
    with (path := folder / f"{split}-{size}.jsonl").open("w") as file:
        for number, record in enumerate(islice(cycle(originals), size)):
            print(json.dumps(record | {"id": number, "text": record["text"] + twin_ending(number)}), file=file)
    return path


def _welt(*arguments: object) -> _Cost:
    command, started = [WELT, *map(str, arguments)], time.perf_counter()
    with (
        subprocess.Popen(command, env=environment(None), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process,
        # The kernel's own figure for a child's peak includes its parent's.
        sampling(lambda: resident_memory(process.pid), every=0.1) as memory,
    ):
        _, complaint = process.communicate()
        seconds = time.perf_counter() - started
    if process.returncode:
        raise RuntimeError(f"{command} failed: {complaint.decode()}")
    return _Cost(seconds, max(memory[1:], default=0) / 1e6)
