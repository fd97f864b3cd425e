"""CoNLL files: a word and its tags on each line, and an empty line after each sentence."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from recommender import limits
from recommender.documents import Document
from recommender.errors import WeltError
from recommender.formats import file_limits
from recommender.formats.tagged import TaggedSentence, is_chunk_tag, tagged_document

SUFFIXES = (".conll", ".conllu", ".conll03", ".iob", ".iob2", ".bio")

_NEW_DOCUMENT = re.compile(r"-DOCSTART-|# ?newdoc\b")
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
"""CoNLL-U numbers contractions and elided words like this."""
_CONLLU_WIDTH, _CONLLU_PART_OF_SPEECH = 10, 3
_LAYOUT_SAMPLE_ROWS = 200


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_conll(lines: Iterable[str], column: str | None) -> Iterator[tuple[str, Document]]:
    """`column` counts from 1. Without marks between documents, each sentence is one."""
    blocks = _blocks(lines)
    opening, sample = list[list[_Row]](), list[_Row]()
    for block in blocks:
        opening += [block] if block or opening[-1:] != [[]] else []
        sample += block
        if len(sample) >= _LAYOUT_SAMPLE_ROWS or sum(len(row.cells) for row in sample) > file_limits.MAX_CONLL_FIELDS:
            break
    if not sample:
        return
    layout = _Layout(sample[:_LAYOUT_SAMPLE_ROWS], column)
    for number, sentences in enumerate(_documents(chain(opening, blocks)), 1):
        yield str(number), tagged_document(map(layout.read, sentences))


def _blocks(lines: Iterable[str]) -> Iterator[list[_Row]]:
    """The rows of each sentence, and none for the start of a document."""
    rows: list[_Row] = []
    is_marked, row_count, field_count, character_count = False, 0, 0, 0
    for number, line in enumerate(chain(lines, [""]), 1):
        cells = [cell.strip(" ") for cell in re.split("\t" if "\t" in line.strip() else " +", line.strip(" \t\n"))]
        starts_document = _NEW_DOCUMENT.match(line)
        if starts_document or not line.strip():
            yield from [rows] * bool(rows) + [[]] * bool(starts_document)
            rows, is_marked = [], is_marked or bool(starts_document)
            if starts_document or not is_marked:
                row_count = field_count = character_count = 0
        elif rows or not line.startswith("#") or (len(cells) > 1 and is_chunk_tag(cells[-1]) and "=" not in cells):
            rows.append(_Row(number, cells))
            field_count, character_count = field_count + len(cells), character_count + len(line)
            limits.check_token_count(row_count := row_count + 1)
            _check_document_size(number, field_count, character_count)


def _check_document_size(line_number: int, field_count: int, character_count: int) -> None:
    if field_count > file_limits.MAX_CONLL_FIELDS or character_count > file_limits.MAX_RECORD_LENGTH:
        raise WeltError(
            f"At line {line_number}, the document is over the limit of {file_limits.MAX_CONLL_FIELDS:,} fields, or of "
            f"{file_limits.MAX_RECORD_LENGTH // file_limits.MB} MB; split it with empty lines and -DOCSTART-."
        )


def _documents(blocks: Iterable[list[_Row]]) -> Iterator[list[list[_Row]]]:
    sentences: list[list[_Row]] = []
    is_marked = False
    for block in blocks:
        if sentences and not (block and is_marked):
            yield sentences
            sentences = []
        sentences += [block] if block else []
        is_marked |= not block
    if sentences:
        yield sentences


class _Layout:
    """Which columns hold what, going by the first rows."""

    def __init__(self, rows: list[_Row], column: str | None) -> None:
        self._width = width = len(rows[0].cells)
        rows = [row for row in rows if len(row.cells) == width]  # `read` reports the others.
        numbers = [row.cells[0] for row in rows if not _NOT_A_WORD.fullmatch(row.cells[0])]
        self._word = int(width > 2 and bool(numbers) and all(map(str.isdecimal, numbers)))
        is_conllu = self._word and width == _CONLLU_WIDTH
        self._any_tag = bool(column or is_conllu)
        if column and not (column.isdecimal() and self._word + 1 < int(column) <= width):
            raise WeltError(f"There are no tags in column {column!r}; give a number from {self._word + 2} to {width}.")
        if column or is_conllu:
            self._tags = [int(column) - 1 if column else _CONLLU_PART_OF_SPEECH]
        else:
            # A majority decides, so that a mistyped tag is reported and does not drop its column.
            nested = [at for at in range(2, width) if 2 * sum(is_chunk_tag(r.cells[at]) for r in rows) > len(rows)]
            self._tags = (self._word and nested) or [width - 1]

    def read(self, rows: list[_Row]) -> TaggedSentence:
        rows = [row for row in rows if not (self._word and _NOT_A_WORD.fullmatch(row.cells[0]))]
        for line, cells in rows:
            if len(cells) != self._width or len(cells) < 2:
                raise WeltError(
                    f"Line {line} has {len(cells)} column(s) and not {max(self._width, 2)}; CoNLL has a word and its "
                    "tags on each line, separated by tabs or spaces."
                )
            if odd := [cells[at] for at in self._tags if not (self._any_tag or is_chunk_tag(cells[at]))]:
                raise WeltError(
                    f"Line {line} has {odd[0][:40]!r} in place of a tag such as B-PER or O; correct it, or name the "
                    "column by its number with --from-feature. A plain text has nothing to import."
                )
        return TaggedSentence([r.cells[self._word] for r in rows], [[r.cells[at] for r in rows] for at in self._tags])
