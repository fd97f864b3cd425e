"""Trains several recipes over several seeds, here or on RQ workers."""

import faulthandler
import logging
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from shutil import rmtree
from typing import NamedTuple
from uuid import uuid4

import msgspec
from msgspec.structs import replace
from redis import RedisError
from rq import Queue, Worker, get_current_job
from rq.exceptions import InvalidJobOperation
from rq.job import Job, JobStatus

from recommender.documents import Document
from recommender.errors import WeltError
from recommender.jobs import PROGRESS_TIMEOUT_SECONDS
from recommender.store.cache import SCRATCH_MB, BlobCache, scratch_cache
from recommender.store.files import scratch_folder, write_atomically
from recommender.store.records import digest
from trainer.measures.intervals import Results
from trainer.recipe import Recipe
from trainer.training import evaluate_model, train_model

logger = logging.getLogger(__name__)

_KEPT_SECONDS = 3600
"""How long Redis keeps the corpus after the command was last heard of."""


class Splits(NamedTuple):
    train: list[Document]
    dev: list[Document]
    test: list[Document]


def compare(
    splits: Splits,
    recipes: Sequence[Recipe],
    seeds: int,
    folder: Path,
    *,
    queue: Queue | None = None,
    on_progress: Callable[[float], None] = lambda progress: None,
) -> list[list[Results]]:
    """For each recipe, the results of each seed. Those that `folder` holds already are not trained again."""
    data = digest(splits)
    grid = [[replace(recipe, seed=seed) for seed in range(seeds)] for recipe in recipes]
    paths = {t: folder / f"{t.model}-{digest([t, data])}.json" for trials in grid for t in trials}
    missing = [trial for trial, path in paths.items() if not path.exists()]

    def show(share_of_next: float = 0) -> None:
        on_progress(1 - (len(missing) - share_of_next) / len(paths))

    def keep(trial: Recipe, results: Results) -> None:
        with write_atomically(paths[trial]) as file:
            file.write(msgspec.json.encode(results))
        missing.remove(trial)
        show()

    try:
        for trial, results in _on_workers(queue, splits, list(missing)) if queue is not None else ():
            keep(trial, results)
    except RedisError as error:
        logger.warning("Redis cannot be used (%s), so the rest is trained here.", type(error).__name__)
    cache = scratch_cache()
    for trial in list(missing):
        keep(trial, _try_out(splits, trial, paths[trial].with_suffix(""), cache, show))
        rmtree(paths[trial].with_suffix(""))
    return [[msgspec.json.decode(paths[trial].read_bytes(), type=Results) for trial in trials] for trials in grid]


def _try_out(
    splits: Splits, recipe: Recipe, folder: Path, cache: BlobCache, on_step: Callable[[float], None]
) -> Results:
    model = train_model(splits.train, recipe, folder, dev=splits.dev, cache=cache, on_step=on_step)
    scores = evaluate_model(model, splits.test)
    measures = {"entities": scores.entities, "strict relations": scores.strict_relations}
    return {
        f"{name} {average}": getattr(measure, average).f1
        for name, measure in measures.items()
        if measure
        for average in ("micro", "macro")
    }


def run_trial(corpus_key: str, recipe: dict[str, object]) -> Results:
    """The RQ job. Its worker shares no disk with the command, so the corpus comes through Redis."""
    _restart_watchdog()
    job = get_current_job()
    packed = job and job.connection.get(corpus_key)
    if not isinstance(packed, bytes):
        raise WeltError("The comparison that asked for this has ended.")
    splits = msgspec.json.decode(zlib.decompress(packed), type=Splits)
    with scratch_folder() as folder:
        # A job's process ends without the clean-up that a scratch cache relies on.
        cache = BlobCache(folder / "cache", SCRATCH_MB)
        return _try_out(splits, msgspec.convert(recipe, Recipe), folder / "model", cache, _restart_watchdog)


def _restart_watchdog(_: float = 0) -> None:
    """End this process unless it reports progress again in time: RQ sends heartbeats for a stuck job too."""
    faulthandler.dump_traceback_later(PROGRESS_TIMEOUT_SECONDS, exit=True)


def _on_workers(queue: Queue, splits: Splits, trials: list[Recipe]) -> Iterator[tuple[Recipe, Results]]:
    """Leaves out trials that fail or get lost, and gives up when no worker is left."""
    if not (trials and (workers := Worker.count(queue=queue))):
        return
    logger.info("%d run(s) go to %d worker(s).", len(trials), workers)
    key = f"welt:corpus:{uuid4().hex}"
    jobs: dict[Recipe, Job] = {}
    try:
        queue.connection.set(key, zlib.compress(msgspec.json.encode(splits)), ex=_KEPT_SECONDS)
        for trial in trials:
            arguments = key, msgspec.to_builtins(trial)
            jobs[trial] = queue.enqueue_call(run_trial, arguments, timeout=-1, result_ttl=_KEPT_SECONDS, failure_ttl=60)
        while jobs and Worker.all(queue=queue, serializer=queue.serializer):
            time.sleep(1)
            queue.connection.expire(key, _KEPT_SECONDS)
            queue.started_job_registry.cleanup()  # Fails the jobs of killed workers.
            for trial, job in list(jobs.items()):
                status = JobStatus.FAILED
                with suppress(InvalidJobOperation):
                    status = job.get_status()
                if status == JobStatus.FINISHED:
                    yield trial, msgspec.convert(job.return_value(), Results)
                elif status in (JobStatus.QUEUED, JobStatus.STARTED):
                    continue
                else:
                    logger.warning(
                        "A worker failed on %s with seed %d, so that is trained here.", trial.model, trial.seed
                    )
                jobs.pop(trial).delete()
    finally:
        queue.connection.delete(key)
        for job in jobs.values():
            job.delete()
