"""Tables of two columns: concept identifiers and their names, or terms and their labels."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from recommender.errors import WeltError
from recommender.formats import file_limits
from recommender.formats.tagged import normalize_label
from recommender.formats.trees import UTF8, file_entry, read_lines, reading

_LINES_ABOVE_HEADER = 10
_IDENTIFIER = re.compile(r"\S*(\d|://)\S*")
_CONCEPT_ID_HEADER = re.compile(r"concept[ _-]?id", re.IGNORECASE)


class _Table(NamedTuple):
    contents: tuple[str, str]
    headers: tuple[str, str]
    header_patterns: tuple[str, str]
    starts_with_id: bool

    @property
    def advice(self) -> str:
        return f"write {' and '.join(self.contents)} on each line, separated by a tab, comma or semicolon"

    def columns(self, header: list[str]) -> tuple[int, int] | None:
        names = [cell.strip('" \n').lower() for cell in header]
        first, second = (
            [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]
            for pattern in self.header_patterns
        )
        if not (first and second):
            return None
        exact = [[index for index in indices if names[index] in self.headers] for indices in (first, second)]
        is_unique = len(first) == 1 or (exact[0] and not any(map(_CONCEPT_ID_HEADER.fullmatch, names)))
        if self.starts_with_id and not is_unique:
            raise WeltError(
                f"The columns {' and '.join(repr(names[index]) for index in first)} could each be the identifier; "
                "keep only one of them."
            )
        return (exact[0] or first)[0], (exact[1] or second)[0]


_VOCABULARY = _Table(
    ("an identifier", "a name"),
    ("id", "name"),
    (r"(.*[ _#-])?(id|identifier|iri|uri|code|cui)|concept(id)?", r"(.*[ _-])?(name|label|term|synonym)"),
    starts_with_id=True,
)
_TERMS = _Table(
    ("a term", "a label"),
    ("term", "label"),
    (r"term|name|text|mention|word|phrase|entity|pattern", r"(entity[ _-])?(label|type|tag|category|class)"),
    starts_with_id=False,
)


def is_identifier(value: str) -> bool:
    """Whether `value` has the form of a concept identifier, such as `D005334` or an IRI."""
    return bool(_IDENTIFIER.fullmatch(value))


def read_vocabulary(path: Path, encoding: str = UTF8) -> list[tuple[str, str]]:
    """`(identifier, name)` pairs. A header is needed only to say which columns hold them."""
    return _read(path, encoding, _VOCABULARY)


def read_terms(path: Path, encoding: str = UTF8) -> list[tuple[str, str]]:
    """`(term, label)` pairs, read like a vocabulary."""
    return _read(path, encoding, _TERMS)


def _read(path: Path, encoding: str, table: _Table) -> list[tuple[str, str]]:
    with reading(path):
        entries = list(dict.fromkeys(_entries(_read_table_lines(path, encoding), table)))
        if not entries:
            raise WeltError(f"It has no entries; {table.advice}.")
    return entries


def _read_table_lines(path: Path, encoding: str) -> Iterator[str]:
    character_count = 0
    for number, line in enumerate(read_lines(file_entry(path)[1], encoding, file_limits.MAX_LINE_LENGTH), 1):
        character_count += len(line)
        if number > file_limits.MAX_TABLE_LINES or character_count > file_limits.MAX_FILE_BYTES:
            raise WeltError(
                f"The table is over the limit of {file_limits.MAX_TABLE_LINES:,} lines, or of "
                f"{file_limits.MAX_FILE_BYTES // file_limits.MB} MB; keep only the entries that the project needs."
            )
        yield line


def _entries(lines: Iterator[str], table: _Table) -> Iterator[tuple[str, str]]:
    # Spreadsheets often have a title above the header.
    first_lines = list(islice(lines, _LINES_ABOVE_HEADER))
    top = next((index for index, line in enumerate(first_lines) if table.columns(re.split("[\t,;]", line))), 0)
    delimiter = _find_delimiter(next((line for line in first_lines[top:] if line.strip()), ""), table)
    rows = _rows(chain(first_lines[top:], lines), top, delimiter)
    if not (first_rows := list(islice(rows, _LINES_ABOVE_HEADER))):
        return
    header = table.columns(first_rows[0][1])
    (first, second), width = header or (0, 1), len(first_rows[0][1]) if header else 2
    name_columns = f"say which columns count with the headers `{'` and `'.join(table.headers)}`"
    for line, cells in chain(first_rows[bool(header) :], rows):
        if any(cells[width:]):
            raise WeltError(f"Line {line} has over {width} columns; quote names with separators, or {name_columns}.")
        if len(cells) <= max(first, second) or not (cells[first] and cells[second]):
            raise WeltError(f"Line {line} lacks {' or '.join(table.contents)}; {table.advice}.")
        if table.starts_with_id and not header and " " in cells[first]:
            raise WeltError(f"Line {line} starts with {cells[first][:40]!r}, unlike an id; {name_columns}.")
        yield normalize_label(cells[first]), normalize_label(cells[second])
    if not header and (ambiguity := _find_column_ambiguity([cells for _, cells in first_rows], table)):
        raise WeltError(f"Line {first_rows[0][0]} {ambiguity}; {name_columns}.")


def _find_column_ambiguity(rows: list[list[str]], table: _Table) -> str | None:
    """Why the first two columns of a table without a known header may not be the expected ones."""
    patterns = (*_VOCABULARY.header_patterns, *_TERMS.header_patterns)
    if all(any(re.fullmatch(pattern, cell, re.IGNORECASE) for pattern in patterns) for cell in rows[0]):
        return "looks like a header with other names"
    is_swapped = all(len(row) == 2 and is_identifier(row[1]) for row in rows) and not is_identifier(rows[0][0])
    return "has its identifier second" if table.starts_with_id and is_swapped else None


def _find_delimiter(line: str, table: _Table) -> str:
    """Names and terms often contain commas, so it is the one next to the identifier or the label."""
    delimiters = re.findall("\t" if "\t" in line else "[,;]", re.sub('"[^"]*"', "", line)) or ["\t"]
    return str(delimiters[0 if table.starts_with_id else -1])


def _rows(lines: Iterable[str], top: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            if any(cells := [" ".join(cell.split()) for cell in row]):
                yield top + rows.line_num, cells
    except csv.Error as error:
        raise WeltError(f"Line {top + rows.line_num} is not a row ({error}); check its quotes.") from error
