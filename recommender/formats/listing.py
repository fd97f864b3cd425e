"""The files of a directory or ZIP: which are read, which split each belongs to, and which are skipped."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from recommender.errors import WeltError
from recommender.formats import conll, huggingface, jsonl
from recommender.formats.cas import CAS_SUFFIXES, EXPORT_ADVICE, is_type_system, suffix
from recommender.formats.project import find_manifest
from recommender.formats.split_names import SplitMember, assign_splits
from recommender.formats.trees import FileTree, NamedError, file_entry, folder_tree, reading, zip_tree

TEXT_SUFFIXES = (".txt", ".text")

_CORPUS_SUFFIXES = (*jsonl.SUFFIXES, *conll.SUFFIXES, huggingface.PARQUET_SUFFIX)
_SPLIT_SUFFIXES = (".train", ".dev", ".test", ".testa", ".testb")
_OFTEN_CONLL = (*TEXT_SUFFIXES, ".tsv", *_SPLIT_SUFFIXES)
_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|copying|notice|changelog)(\.\w+)?", re.IGNORECASE)


@dataclass
class FileListing:
    path: Path
    plain_text: bool = False
    """Whether a `.txt` file is a text to annotate. Otherwise it is CoNLL."""

    @cached_property
    def tree(self) -> FileTree:
        with reading(self.path):
            if not self.path.exists():
                raise WeltError(f"There is no such file; for a Hugging Face dataset, write {huggingface.PREFIX}NAME.")
            if self.path.is_dir():
                return folder_tree(self.path)
            if suffix(self.path.name) == ".zip":
                return zip_tree(self.path)
            type_systems = (path for path in self.path.parent.iterdir() if is_type_system(path.name))
            return FileTree(map(file_entry, [*type_systems, self.path]))

    @cached_property
    def nested_sources(self) -> list[str]:
        """The directories that are an unpacked project export or a saved dataset. Each is read as a whole."""
        markers = (name for name in self.tree if find_manifest({name: self.tree[name]}) or self._is_dataset_state(name))
        return sorted({str(PurePosixPath(name).parent) for name in markers})

    @cached_property
    def files(self) -> list[str]:
        """Those that can be read, of every split."""
        known = (*CAS_SUFFIXES, *_CORPUS_SUFFIXES, *(TEXT_SUFFIXES if self.plain_text else ()))
        if files := [name for name in self._candidates if suffix(name) in known]:
            return files
        # Beside other annotated files, a `.txt` is their source text.
        files = [name for name in self._candidates if suffix(name) in _OFTEN_CONLL]
        return [name for name in files if not is_documentation(name)] or files

    @cached_property
    def unsupported_files(self) -> list[str]:
        return sorted(set(self._candidates) - set(self.files))

    @cached_property
    def split_members(self) -> dict[str, SplitMember]:
        """By file or nested source. Empty if there are no splits."""
        documents = [name for name in self.files if self.is_one_document(name)]
        corpora = [name for name in self.files if not self.is_one_document(name)]
        return assign_splits([*corpora, *self.nested_sources], documents)

    def is_one_document(self, name: str) -> bool:
        return suffix(name) in CAS_SUFFIXES or (self.plain_text and suffix(name) in TEXT_SUFFIXES)

    def check_has_files(self) -> None:
        if not self.files:
            content = "a type system" if self.tree and not self._candidates else "nothing that can be read"
            raise NamedError(
                f"{self.path} holds {content}; give CAS files (.xmi, .json), CoNLL (.conll), JSON Lines (.jsonl)"
                f"{' or texts (.txt)' * self.plain_text}, or {EXPORT_ADVICE}."
            )

    @cached_property
    def _candidates(self) -> list[str]:
        nested = set(map(PurePosixPath, self.nested_sources))
        return [n for n in self.tree if not is_type_system(n) and nested.isdisjoint(PurePosixPath(n).parents)]

    def _is_dataset_state(self, name: str) -> bool:
        path = PurePosixPath(name)
        return path.name == "state.json" and str(path.with_name("dataset_info.json")) in self.tree


def is_documentation(name: str) -> bool:
    return bool(_DOCUMENTATION.fullmatch(PurePosixPath(name).name))
