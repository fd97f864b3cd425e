"""Hugging Face datasets and Parquet files. Rows are streamed, so no copy of them is written to any cache.

The `datasets` library refuses loading scripts, so none of a dataset's code runs.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from recommender.documents import Document
from recommender.errors import WeltError
from recommender.formats.jsonl import Record, to_document
from recommender.formats.split_names import ALL_SPLITS, TRAIN, normalize_split
from recommender.formats.tagged import TaggedSentence, is_chunk_tag, tagged_document
from recommender.formats.trees import Opener, reading
from recommender.store.files import scratch_folder

PREFIX = "hf:"
PARQUET_SUFFIX = ".parquet"

_WORD_COLUMNS, _TAG_COLUMNS = ("tokens", "words"), ("ner_tags", "tags", "labels", "ner")
_BATCH_SIZE = 32

Row = dict[str, Any]


def is_saved_dataset(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or (path / "state.json").is_file()


@dataclass
class Dataset:
    location: str
    """`hf:NAME`, `hf:NAME:CONFIGURATION`, or a directory from `save_to_disk`."""

    @property
    def splits(self) -> list[str]:
        """Empty for a single dataset that was saved without splits."""
        return sorted(set(map(normalize_split, self._loaded))) if isinstance(self._loaded, dict) else []

    def list_other_splits(self, split: str) -> list[str]:
        return [name for name in self._loaded if name not in self._select_parts(split)] if self.splits else []

    def read_documents(self, split: str, column: str | None) -> Iterator[tuple[str, Document]]:
        parts = self._select_parts(split)
        for name, part in parts.items():
            prefix = f"{name}/" if len(parts) > 1 else ""
            documents = _convert_rows(_read_rows(part), part.features or {}, column)
            yield from ((prefix + number, document) for number, document in documents)

    def _select_parts(self, split: str) -> dict[str, Any]:
        if not isinstance(self._loaded, dict):
            return {TRAIN: self._loaded}
        names = [split] if split in self._loaded else []
        names = names or [
            name for name in self._loaded if normalize_split(split) in (normalize_split(name), ALL_SPLITS)
        ]
        if not names:
            raise WeltError(f"The dataset has no split {split!r}; choose one with --split ({', '.join(self._loaded)}).")
        return {name: self._loaded[name] for name in names}

    @cached_property
    def _loaded(self) -> Any:
        import datasets  # It takes seconds, and most files do without it.
        import huggingface_hub.constants

        # These would contact a download counter, even for local files, and the dataset viewer's API.
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
        huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
        with reading(self.location), _translate_errors():
            if not self.location.startswith(PREFIX):
                return datasets.load_from_disk(self.location)
            name, _, configuration = self.location.removeprefix(PREFIX).partition(":")
            with scratch_folder() as cache_directory:  # Even a streaming builder creates a lock file.
                builder = datasets.load_dataset_builder(name, configuration or None, cache_dir=str(cache_directory))
                if builder.name == "parquet":
                    builder.config.batch_size = _BATCH_SIZE  # The default is a whole row group.
                return builder.as_streaming_dataset()


def read_parquet(opener: Opener, column: str | None) -> Iterator[tuple[str, Document]]:
    from datasets import Features
    from pyarrow.parquet import read_schema

    from recommender.formats.parquet import read_parquet_rows

    with opener() as file:
        with _translate_errors():
            features = Features.from_arrow_schema(read_schema(file))
        yield from _convert_rows(_read_rows(read_parquet_rows(file, _BATCH_SIZE)), features, column)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (WeltError, MemoryError):
        raise
    except Exception as error:  # The Hub, the network and Arrow each have exceptions of their own.
        raise WeltError(f"The dataset cannot be loaded ({error}); check its name and its files.") from error


def _read_rows(rows: Iterable[Row]) -> Iterator[Row]:
    with _translate_errors():
        yield from rows


def _convert_rows(
    rows: Iterator[Row], features: Mapping[str, Any], column: str | None
) -> Iterator[tuple[str, Document]]:
    if (first_row := next(rows, None)) is None:
        return
    words = next((name for name in _WORD_COLUMNS if name in first_row), None)
    tags = column or next((name for name in _TAG_COLUMNS if name in first_row), None)
    has_offsets = {"text", "entities"} <= first_row.keys()
    if not has_offsets and not (words and tags in first_row):
        raise WeltError(
            f"The dataset's columns are {', '.join(first_row)}; it needs `text` and `entities`, or `tokens` and a "
            "column of tags, which --from-feature names."
        )
    names = getattr(getattr(features.get(str(tags)), "feature", None), "names", None)
    for number, row in enumerate(chain([first_row], rows), 1):
        try:
            if has_offsets:
                yield str(number), to_document(msgspec.convert(row, Record), column)
            else:
                yield str(number), tagged_document([_sentence(row[str(words)], row[str(tags)], names, str(tags))])
        except (msgspec.ValidationError, WeltError) as error:
            raise WeltError(f"Row {number} is not a document ({error}); correct it, or convert it to CoNLL.") from error


def _sentence(words: object, tags: Any, names: list[str] | None, column: str) -> TaggedSentence:
    if names:
        numbers = msgspec.convert(tags, list[int])
        if not all(0 <= number < len(names) for number in numbers):
            raise WeltError("its tags are withheld")
        tags = [names[number] for number in numbers]
    elif isinstance(tags, list) and tags and isinstance(tags[0], int):
        raise WeltError("its tags are numbers, and the dataset does not name them")
    tags = msgspec.convert(tags, list[str])
    if "ner" in column.split("_"):  # In the IO scheme, adjacent words with one bare label are one entity.
        tags = [tag if is_chunk_tag(tag) else f"I-{tag}" for tag in tags]
    sentence = TaggedSentence(msgspec.convert(words, list[str]), [tags])
    if len(sentence.words) != len(tags):
        raise WeltError(f"it has {len(sentence.words)} words and {len(tags)} tags")
    return sentence
