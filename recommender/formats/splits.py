"""A corpus as documents to learn from and documents to score on."""

import logging
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from recommender.documents import Document
from recommender.errors import WeltError
from recommender.formats import file_limits
from recommender.formats.reading import read_source_documents
from recommender.formats.sources import Source
from recommender.formats.split_names import DEV, TEST, TRAIN
from recommender.formats.trees import UTF8, reading
from recommender.store.records import digest
from recommender.tasks import Shape
from recommender.verification import assess_copy, resolve_batch

logger = logging.getLogger(__name__)

_MOST_SCORED = 100


@dataclass
class Corpus:
    """A directory or ZIP with files or subdirectories named after the splits, or anything `read_documents` takes."""

    location: str | Path
    layer: str | None = None
    feature: str | None = None
    type_system: Path | None = None
    encoding: str = UTF8

    @property
    def splits(self) -> list[str]:
        return self._source.splits

    def read(self, split: str) -> Iterator[Document]:
        """All documents, if the corpus has no splits."""
        source = self._source.select_split(split if self.splits else None)
        nested_sources = [Source(root, self.type_system, self.encoding) for root in source.find_split_roots()]
        for nested_source in nested_sources:
            nested_source.report_skipped_files()
        for part in nested_sources or [source]:
            named = read_source_documents(part, self.layer, self.feature)
            yield from _exclude_unverified((document for _, document in named), part.location)

    def load_split(self, split: str) -> list[Document]:
        with reading(self.location):
            return list(file_limits.limit_corpus_size(self.read(split), lambda document: document))

    def train_and_dev(self) -> tuple[list[Document], list[Document]]:
        """Without a dev split, a tenth of the training documents stands in, chosen by their text."""
        documents = self.load_split(TRAIN)
        if DEV in self.splits:
            return documents, _exclude_training_texts(self.load_split(DEV), documents, DEV)
        return _set_aside(documents, 10)

    def train_dev_and_test(self) -> tuple[list[Document], list[Document], list[Document]]:
        """Without a test split, a fifth of the training documents stands in."""
        train, dev = self.train_and_dev()
        if TEST in self.splits:
            test = _exclude_training_texts(self.load_split(TEST), train, TEST)
        else:
            train, test = _set_aside(train, 5)
        if not any(document.spans for document in test if document.complete):
            raise WeltError(f"{self.location} has too few finished documents to score on; give one with some dozens.")
        return train, dev, [document for document in test if document.complete]

    @cached_property
    def _source(self) -> Source:
        source = Source(self.location, self.type_system, self.encoding, TRAIN)
        source.report_skipped_files(other_splits=False)
        return source


def compute_text_digest(text: str) -> str:
    """Ignores whitespace, which tokenised formats and line-ending conversions change."""
    return digest("".join(text.split()))


def _exclude_unverified(documents: Iterable[Document], location: str | Path) -> Iterator[Document]:
    """Applies an import's rule to the records in the files. Documents with a record come last, as one batch."""
    gold_count, marked, marked_bytes = 0, list[Document](), 0
    for document in documents:
        if document.model_outputs:
            marked.append(document)
            file_limits.check_corpus_size(marked_bytes := marked_bytes + document.footprint)
        else:
            gold_count += 1
            yield document.strip_provenance()
    excluded = _find_unverified(marked, Shape())
    if any(document.relations for document in marked):  # Or only the spans were read.
        excluded |= _find_unverified(marked, Shape(relational=True))
    if excluded and len(excluded) == len(marked) + gold_count:
        raise WeltError(
            f"{location} is unchecked output of `welt predict`, and not gold data; correct it first. To use it as "
            "it is, write it as JSON Lines without the key `welt_output`."
        )
    if excluded:
        message = "Excluded %d document(s) in %s: output of `welt predict`, which no person has checked."
        logger.warning(message, len(excluded), location)
    yield from (document.strip_provenance() for index, document in enumerate(marked) if index not in excluded)


def _find_unverified(documents: list[Document], shape: Shape) -> set[int]:
    """The indices of the documents that hold unverified output."""
    assessed = (assess_copy(d, shape, d.model_outputs, [], annotator="", is_opened=True) for d in documents)
    batch = {index: provenance for index, provenance in enumerate(assessed) if provenance}
    resolved = resolve_batch(list(batch.values()), is_person=False)
    return {index for index, provenance in zip(batch, resolved, strict=True) if provenance.outputs}


def _exclude_training_texts(documents: list[Document], train: Iterable[Document], split: str) -> list[Document]:
    training_digests = {compute_text_digest(document.text) for document in train}
    unseen = [document for document in documents if compute_text_digest(document.text) not in training_digests]
    if excluded_count := len(documents) - len(unseen):
        logger.warning("Excluded %d %s document(s) whose text is also in the training data.", excluded_count, split)
    return unseen


def _set_aside(documents: list[Document], one_in: int) -> tuple[list[Document], list[Document]]:
    """The rest, and those set aside. Copies of a text stay together."""
    aside = [int(digest([one_in, document.text]), 16) % one_in == 0 for document in documents]
    rest = [document for document, is_aside in zip(documents, aside, strict=True) if not is_aside]
    if not any(document.spans for document in rest):
        return documents, []
    return rest, [document for document, is_aside in zip(documents, aside, strict=True) if is_aside]


def pool_and_test(corpus: Corpus, count: int, seed: int) -> tuple[list[Document], list[Document]]:
    """Up to `count` to learn from. Without files named after the splits, a quarter is set aside for scoring."""

    def read(split: str) -> list[Document]:
        documents = [document for document in corpus.load_split(split) if document.complete]
        return random.Random(seed).sample(documents, len(documents))

    pool = read(TRAIN)
    if scored := [split for split in (DEV, TEST) if split in corpus.splits]:
        test = read(scored[0])
    else:
        pool, test = pool[len(pool) // 4 :], pool[: len(pool) // 4]
    pool, test = pool[:count], _exclude_training_texts(test, pool[:count], TEST)[:_MOST_SCORED]
    if not all(any(document.spans for document in part) for part in (pool, test)):
        raise WeltError(f"{corpus.location} has too few finished documents with spans; give one with some dozens.")
    return pool, test
