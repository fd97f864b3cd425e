"""A file, folder or dataset, as the documents in it."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from cassis import TypeSystem

from recommender.documents import Document
from recommender.errors import WeltError
from recommender.formats import conll, file_limits, huggingface, jsonl
from recommender.formats.cas import CAS_SUFFIXES, CasReader, suffix
from recommender.formats.listing import FileListing, is_documentation
from recommender.formats.project import ProjectExport, find_manifest
from recommender.formats.split_names import ALL_SPLITS, TRAIN, normalize_split, parse_split
from recommender.formats.trees import UTF8, NamedError, file_entry, read_bytes, read_lines, reading
from recommender.store.copies import Stage
from recommender.uima.files import CasFile
from recommender.uima.layers import read_type_system

logger = logging.getLogger(__name__)


class Item(NamedTuple):
    """One copy of one document."""

    name: str
    load: Callable[[], CasFile | Document]
    user: str = ""
    stage: Stage = Stage.IMPORTED


@dataclass
class Source:
    location: str | Path
    type_system: Path | None = None
    encoding: str = UTF8
    split: str | None = None
    """None selects every file of a directory or ZIP, and the train split of a dataset."""
    plain_text: bool = False
    """Whether a `.txt` file is a text to annotate. Otherwise it is CoNLL."""

    @cached_property
    def name(self) -> str:
        if self.project and self.project.manifest.name:
            return self.project.manifest.name
        if self._dataset:
            dataset_name = str(self.location).removeprefix(huggingface.PREFIX).rstrip("/").rpartition("/")[2]
            return f"{dataset_name}-{self.split or TRAIN}"
        split = normalize_split(self.split or TRAIN)
        return self.listing.path.resolve().name + (
            f"-{split}" if self.splits and split not in (TRAIN, ALL_SPLITS) else ""
        )

    @cached_property
    def listing(self) -> FileListing:
        return FileListing(Path(self.location), self.plain_text)

    @cached_property
    def splits(self) -> list[str]:
        """The names of its splits, with `validation` as `dev`. Empty if it is not divided."""
        if self._dataset:
            return self._dataset.splits
        return sorted({member.split for member in self.listing.split_members.values()})

    @cached_property
    def project(self) -> ProjectExport | None:
        if self._dataset or not find_manifest(self.listing.tree) or len(self.listing.nested_sources) > 1:
            return None
        return ProjectExport(self.listing.tree)

    @cached_property
    def holds_cas(self) -> bool:
        return bool(self.project) or any(suffix(name) in CAS_SUFFIXES for name in self.files)

    @cached_property
    def files(self) -> list[str]:
        """Those of the selected split. A dataset or a project export has none."""
        if not self.splits:
            self._check_whole_source_is_selected()
        if self._dataset or self.project:
            return []
        if nested := self.listing.nested_sources:
            raise NamedError(
                f"{self.location} contains project exports or saved datasets ({', '.join(nested)}); "
                "give each of them by itself."
            )
        self.listing.check_has_files()
        if not self.splits or self.split in (None, ALL_SPLITS):
            return self.listing.files
        split, members = normalize_split(str(self.split)), self.listing.split_members
        if split not in self.splits:
            raise NamedError(
                f"{self.location} has no {self.split} split; it has {', '.join(self.splits)}. "
                f"Choose one of those, or {ALL_SPLITS}, with --split."
            )
        return [name for name in self.listing.files if name in members and members[name].split == split]

    def select_split(self, split: str | None) -> "Source":
        """The same source with another `split`. The location is not listed or requested again."""
        source = Source(self.location, self.type_system, self.encoding, split, self.plain_text)
        source.listing, source._dataset = self.listing, self._dataset
        return source

    def find_split_roots(self) -> list[Path]:
        """The selected split's archives, project exports or saved datasets, if it is made of such sources."""
        if self._dataset or not self.listing.path.is_dir():
            return []
        members = self.listing.split_members
        names = [name for name, member in members.items() if member.split == normalize_split(str(self.split))]
        roots = sorted({members[name].root for name in names})
        is_nested = any(root in self.listing.nested_sources or suffix(root) == ".zip" for root in roots)
        return [self.listing.path / root for root in roots] if is_nested or self.listing.nested_sources else []

    def report_skipped_files(self, *, other_splits: bool = True) -> list[str]:
        """Logs each file that `items` does not read. Returns those that may be documents in an unsupported format."""
        if self._dataset:
            if other_splits and (skipped_splits := self._dataset.list_other_splits(self.split or TRAIN)):
                logger.warning("Skipped the split(s) %s of %s; see --split.", ", ".join(skipped_splits), self.location)
            return []
        listing, members = self.listing, self.listing.split_members
        reasons = listing.tree.skipped | dict.fromkeys(listing.unsupported_files, "its format is not read here")
        if self.project and not members:
            reasons |= dict.fromkeys(listing.files, "it is outside the project export")
        elif members and self.split not in (None, ALL_SPLITS):
            for name in listing.files:
                if name not in members:
                    reasons[name] = "its name does not say which split it belongs to"
                elif other_splits and members[name].split != normalize_split(str(self.split)):
                    reasons[name] = f"it is in the {members[name].split} split; --split {ALL_SPLITS} reads every split"
        for name, reason in sorted(reasons.items()):
            logger.warning("Skipped %r in %s: %s.", name, self.location, reason)
        return [name for name in listing.unsupported_files if not is_documentation(name)]

    def count(self) -> int | None:
        """The number of items, where that is known without reading them."""
        return len(self.files) if self.files and all(map(self.listing.is_one_document, self.files)) else None

    def items(self, feature: str | None = None) -> Iterator[Item]:
        """`feature` says which of a corpus's labels to read. A CAS file comes with all of its own."""
        with reading(self.location):
            for name in self.files:
                yield from self.read_file_items(name, feature)
            if self._dataset:
                yield from _loaded(self._dataset.read_documents(self.split or TRAIN, feature))
            elif self.project:
                yield from (Item(c.document, c.load, c.user, c.stage) for c in self.project.cas_files())

    def read_file_items(self, name: str, feature: str | None) -> Iterator[Item]:
        if self.listing.is_one_document(name):
            yield Item(name, partial(self._load, name))
            return
        opener = self.listing.tree[name]
        with reading(name):
            if suffix(name) == huggingface.PARQUET_SUFFIX:
                documents = huggingface.read_parquet(opener, feature)
            elif suffix(name) in jsonl.SUFFIXES:
                documents = jsonl.read_jsonl(read_lines(opener, self.encoding, file_limits.MAX_RECORD_LENGTH), feature)
            else:
                documents = conll.read_conll(read_lines(opener, self.encoding, file_limits.MAX_LINE_LENGTH), feature)
            yield from _loaded(documents, prefix=f"{name}/" if len(self.listing.files) > 1 else "")

    def _check_whole_source_is_selected(self) -> None:
        """A source without splits is the split that its own name gives, or else the train split."""
        own_split = parse_split(Path(self.location).name) or TRAIN
        if normalize_split(self.split or own_split) not in (own_split, ALL_SPLITS):
            raise NamedError(f"{self.location} has no {self.split} split; omit --split to read all of it.")

    def _load(self, name: str) -> CasFile | Document:
        with reading(name):
            if suffix(name) in CAS_SUFFIXES:
                return self._cas_reader.read(name)
            text = read_bytes(self.listing.tree[name], file_limits.MAX_RECORD_LENGTH).decode(self.encoding)
            if "\0" in text:
                raise WeltError("This is not plain text, or it is UTF-16; save it as UTF-8, or name its --encoding.")
            tokens = file_limits.tokenize_text(text)
            return Document(text, file_limits.split_sentences(text), tokens)

    @cached_property
    def _dataset(self) -> huggingface.Dataset | None:
        location = str(self.location)
        if not (location.startswith(huggingface.PREFIX) or huggingface.is_saved_dataset(Path(location))):
            return None
        return huggingface.Dataset(location)

    @cached_property
    def _cas_reader(self) -> CasReader:
        return CasReader(self.listing.tree, load_type_system(self.type_system) if self.type_system else None)


def load_type_system(path: Path) -> TypeSystem:
    """From its XML, or from an export that has it."""
    if suffix(path.name) == ".xml":
        with reading(path):
            return read_type_system(read_bytes(file_entry(path)[1]))
    first = next((item.load() for item in Source(path).items()), None)
    if not isinstance(first, CasFile):
        raise WeltError(f"{path} holds no type system; name a TypeSystem.xml, or a ZIP that INCEpTION exported.")
    return first.type_system


def _loaded(documents: Iterator[tuple[str, Document]], prefix: str = "") -> Iterator[Item]:
    return (Item(prefix + name, partial(_same, document)) for name, document in documents)


def _same(document: Document) -> Document:
    return document
