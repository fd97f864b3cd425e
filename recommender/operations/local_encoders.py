"""Pretrained models in local directories. No hub has them, and heads and fine-tuned weights are useless without."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from recommender.day_one.point import StartingPoints
from recommender.errors import WeltError
from recommender.model.description import Description
from recommender.settings import Settings
from recommender.store.store import Store

CONFIG_FILE = "config.json"
ENCODER_FILE_NAME = re.compile(r"\w[\w.-]{0,199}\.(json|txt|model|spm|codes|safetensors|bin)", re.ASCII)
"""Configuration, tokenizer and weights. Code is never run, so it is not backed up."""


def find_local_encoders(store: Store, settings: Settings) -> list[Path]:
    """Includes an absolute path that no longer exists. A relative one is resolved from the working directory."""
    paths = {Path(name) for name in _list_encoder_names(store, settings) if name}
    return sorted({path.resolve() if ".." in path.parts else path.absolute() for path in paths if _is_local(path)})


def list_encoder_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*") if ENCODER_FILE_NAME.fullmatch(path.name) and path.is_file())


def _is_local(path: Path) -> bool:
    return path.is_absolute() or path.is_dir()


def _list_encoder_names(store: Store, settings: Settings) -> Iterator[str | None]:
    yield from (table.encoder for table in (settings, *settings.tasks))
    points = StartingPoints(store)
    for task in store.tasks.all():
        yield task.model.encoder if task.model else None
        for run in store.runs.of_task(task.id):
            yield run.base_encoder if store.tuned_encoder_path(task.id, run.id).exists() else None
        with suppress(WeltError):  # The check of the model files reports a damaged starting point.
            if point := points.get(task.id):
                is_trained = point.kind == "folder"
                yield Description.read(points.folder(task.id, point)).encoder if is_trained else point.pretrained
