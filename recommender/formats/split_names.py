"""Recognises the train, dev and test splits in the names of files, directories and dataset splits."""

import re
from collections import Counter
from collections.abc import Sequence
from os.path import commonpath
from pathlib import PurePosixPath
from typing import NamedTuple

TRAIN, DEV, TEST = "train", "dev", "test"
ALL_SPLITS = "all"

_KEYWORDS = {
    **dict.fromkeys(["train", "trainset", "traindata"], TRAIN),
    # In CoNLL-2002 and CoNLL-2003, `testa` is the development set.
    **dict.fromkeys(["dev", "devset", "devel", "valid", "validation", "val", "testa"], DEV),
    **dict.fromkeys(["test", "testset", "testdata", "testb"], TEST),
}
_FINAL_KEYWORDS = {"training": TRAIN, "development": DEV, "testing": TEST, "eval": TEST, "evaluation": TEST}
"""Common in other names, such as `training-notes`, so they count only as the last word."""
_FILLER_WORDS = {"set", "data", "split", "corpus", "part", "of", "v"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


class SplitMember(NamedTuple):
    split: str
    root: str
    """The file, or the directory above it, whose name gives the split."""


def parse_split(name: str) -> str | None:
    """The split that `name`, a file name or a split's name, refers to. None if it has no keyword, or several."""
    return _find_split(_tokenize_name(name), Counter())


def normalize_split(name: str) -> str:
    return _KEYWORDS.get(name.lower()) or _FINAL_KEYWORDS.get(name.lower()) or name


def assign_splits(corpus_paths: Sequence[str], document_paths: Sequence[str]) -> dict[str, SplitMember]:
    """The split of each path that has one. Empty unless the names divide the paths into at least two groups.

    `document_paths` hold one document each, such as `blood_test.xmi`, so their file names count only if every one
    of them has a keyword. If no name says `train`, the paths without a keyword are the train split.
    """
    paths = [*corpus_paths, *document_paths]
    if len(paths) < 2:
        return {}
    shared_depth = len(PurePosixPath(commonpath(paths)).parts)
    words = {path: [_tokenize_name(part) for part in PurePosixPath(path).parts] for path in paths}
    shared_words = Counter(words[paths[0]][-1])
    for path in paths:
        shared_words &= Counter(words[path][-1])
    if not all(_find_split(words[path][-1], shared_words) for path in document_paths):
        for path in document_paths:
            words[path].pop()

    members = {}
    for path in paths:
        # A name that is only a keyword takes precedence, and after that the innermost name.
        candidates = [
            (len(part_words) == 1, depth, split)
            for depth, part_words in enumerate(words[path], 1)
            if depth > shared_depth and (split := _find_split(part_words, shared_words))
        ]
        if candidates:
            _, depth, split = max(candidates)
            members[path] = SplitMember(split, str(PurePosixPath(*PurePosixPath(path).parts[:depth])))
    if all(member.split != TRAIN for member in members.values()):
        members = {path: members.get(path, SplitMember(TRAIN, path)) for path in paths}
    is_divided = len(members) < len(paths) or len({member.split for member in members.values()}) > 1
    return members if is_divided else {}


def _tokenize_name(name: str) -> list[str]:
    path = PurePosixPath(name.removesuffix(".gz"))
    stem = path.name if path.suffix[1:].lower() in _KEYWORDS else path.stem
    return [word for word in map(str.lower, _WORD.findall(stem)) if word not in _FILLER_WORDS]


def _find_split(words: list[str], shared_words: Counter[str]) -> str | None:
    keywords = Counter(word for word in words if word in _KEYWORDS)
    keywords.update(word for word in words[-1:] if word in _FINAL_KEYWORDS)
    if len(keywords) > 1:  # As in blood_test_train and blood_test_dev, where `test` is part of the corpus's name.
        keywords -= shared_words
    splits = set(map(normalize_split, keywords))
    return splits.pop() if len(splits) == 1 else None
