"""Memory, disk and arithmetic."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from timeit import repeat

import torch

from benchmarks.speed.bench import ENCODER, Bench
from benchmarks.speed.client import Task
from benchmarks.speed.meters import proportional_memory, sampling
from benchmarks.speed.rows import Row
from benchmarks.speed.texts import TWINS, twins
from recommender.model.encoder.frozen import FrozenEncoder
from recommender.model.encoder.pretrained import Encoder
from recommender.store.cache import scratch_cache
from tests.processes import Server
from trainer.language import ENGLISH_ENCODER

_TASKS, _ABSTRACTS = 50, 10_000
_CACHE_MB, _OVERFLOW = 16, 40
"""With a base encoder, the cache holds the twins' originals, but not this many abstracts more."""
_MATRICES = [(2048, 2048, 2048), (4096, 768, 3072)]


def many_tasks(bench: Bench) -> Iterator[Row]:
    bench.close()
    (folder := bench.folder / "many-tasks").mkdir()
    each = _ABSTRACTS // _TASKS
    taught = each if bench.full else 1
    with (
        Server(folder, threads=None, encoder=ENCODER, cache_mb=_CACHE_MB) as server,
        sampling(lambda: proportional_memory(server.process.pid), every=1) as memory,
    ):

        def work_on(first: int) -> Task:
            task, texts = Task(server.url()), twins(bench.taught, range(first, first + each))
            task.teach(texts[:taught])
            for text in texts:
                task.predict(text)
            return task

        with ThreadPoolExecutor(2) as pool:  # One task learns while another predicts.
            task, *_ = pool.map(work_on, range(0, _ABSTRACTS, each))
        for text in bench.unseen[:_OVERFLOW]:
            task.predict(text)
        cache = sum(path.stat().st_size for path in (server.folder / "cache").rglob("*")) / 2**20
    work, peak = f"{_TASKS} tasks over {_ABSTRACTS:,} abstracts", max(memory) / 1e9
    method = f"Peak PSS of server and learner. Each task is taught {taught} and asked about {each}; {TWINS}"
    yield Row(work, f"{peak:.2f} GB", target="Under 4 GB", met=peak < 4, method=method)
    method = f"After {_OVERFLOW} new abstracts more, against `WELT_CACHE_MB`"
    sizes, target = (f"{cache:.0f} MB", f"{_CACHE_MB} MB"), "At most 1 MB over"
    yield Row("Their cache on disk", *sizes, cache / _CACHE_MB, target, cache <= _CACHE_MB + 1, method)


def share_of_peak(bench: Bench) -> Iterator[Row]:
    bench.close()
    encoder = Encoder(ENCODER or ENGLISH_ENCODER)
    weights = sum(layer.weight.numel() for layer in encoder.modules() if isinstance(layer, torch.nn.Linear))
    attention, frozen = 2 * encoder.layers * encoder.width, FrozenEncoder(encoder, scratch_cache())
    warm_up, *abstracts = (frozen.cut(text.text, text.sentences).windows for text in bench.taught)
    frozen.encode(warm_up)
    started = time.perf_counter()
    for windows in abstracts:
        frozen.encode(windows)
    seconds = time.perf_counter() - started
    rate = sum(len(w) * (weights + attention * len(w)) for windows in abstracts for w in windows) / seconds
    method = f"In process, {len(abstracts)} abstracts one by one, padding not counted; against torch on large matrices"
    for name, product in ("fp32", _fp32_product), ("int8", _int8_product):
        peak = max(m * k * n / min(repeat(product(m, k, n), number=1, repeat=6)) for m, k, n in _MATRICES)
        rates = f"{rate / 1e9:.0f} billion", f"{peak / 1e9:.0f} billion"
        yield Row(f"The encoder's multiply-adds a second, against the {name} peak", *rates, rate / peak, method=method)


def _fp32_product(rows: int, inner: int, columns: int) -> Callable[[], object]:
    return partial(torch.mm, torch.randn(rows, inner), torch.randn(inner, columns), out=torch.empty(rows, columns))


def _int8_product(rows: int, inner: int, columns: int) -> Callable[[], object]:
    inputs = torch.randint(256, (rows, inner), dtype=torch.uint8)
    weight = torch.ops.onednn.qlinear_prepack(torch.randint(-63, 64, (columns, inner), dtype=torch.int8), None)
    steps, zeros = torch.ones(columns), torch.zeros(columns, dtype=torch.long)
    return partial(
        torch.ops.onednn.qlinear_pointwise, inputs, 1.0, 128, weight, steps, zeros, None, 1.0, 0, None, "none", [], ""
    )
