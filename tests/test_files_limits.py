"""Each format refuses input past a limit, and names that limit."""

import gzip
import json

import pytest

from recommender.errors import WeltError
from recommender.formats import read_documents
from recommender.formats.sources import Source
from recommender.formats.splits import Corpus
from recommender.formats.vocabulary import read_vocabulary
from recommender.store.store import Store
from tests.stand_in import zipped
from tests.test_files_commands import SPANS, corpus_file, runner
from tests.test_files_reading import written

FILE_LIMITS = "recommender.formats.file_limits"


def load_items(path):
    return [item.load() for item in Source(path, plain_text=True).items()]


def test_a_small_gzip_file_with_one_huge_text_is_refused(tmp_path):
    line = json.dumps({"text": "a b " * 10_000_000, "entities": []}).encode()
    with pytest.raises(WeltError, match="40,000,000 characters, over the limit of 4,000,000"):
        list(read_documents(written(tmp_path / "a.jsonl.gz", gzip.compress(line, 1))))


@pytest.mark.parametrize(
    ("name", "content", "limit"),
    [
        ("a.txt", "a" * 11, "recommender.limits.TEXT_CHARACTERS"),
        ("a.conll", "a O\n" * 6, "recommender.limits.TEXT_CHARACTERS"),
        ("a.txt", "." * 11, "recommender.limits.TEXT_TOKENS"),
        ("a.jsonl", json.dumps({"text": "." * 11}), "recommender.limits.TEXT_TOKENS"),
        ("a.jsonl", json.dumps({"text": "a", "tokens": [[0, 1]] * 11}), "recommender.limits.TEXT_TOKENS"),
        ("a.conll", "a O\n" * 11, "recommender.limits.TEXT_TOKENS"),
        ("a.conll", "-DOCSTART-\n" + "a O\n\n" * 6, f"{FILE_LIMITS}.MAX_CONLL_FIELDS"),
        ("a.conll", "a B-X\n" * 11, f"{FILE_LIMITS}.MAX_ANNOTATIONS"),
        (
            "a.jsonl",
            json.dumps({"text": "a", "entities": [{"begin": 0, "end": 1}] * 11}),
            f"{FILE_LIMITS}.MAX_ANNOTATIONS",
        ),
    ],
)
def test_a_document_past_a_limit_is_refused(tmp_path, monkeypatch, name, content, limit):
    path = written(tmp_path / name, content)
    assert load_items(path)
    monkeypatch.setattr(limit, 10)
    with pytest.raises(WeltError, match="limit of 10"):
        load_items(path)


def test_the_conll_limit_applies_to_each_document(tmp_path, monkeypatch):
    monkeypatch.setattr(f"{FILE_LIMITS}.MAX_CONLL_FIELDS", 10)
    assert len(load_items(written(tmp_path / "a.conll", "a O\n\n" * 20))) == 20


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.txt.gz"])
def test_a_gzip_file_that_expands_too_far_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(f"{FILE_LIMITS}.FREE_EXPANSION_BYTES", 0)
    with pytest.raises(WeltError, match="expands to over 200 times"):
        load_items(written(tmp_path / name, gzip.compress((b" " * 9999 + b"\n") * 300)))


def test_a_nested_zip_with_too_many_members_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(f"{FILE_LIMITS}.MAX_ZIP_MEMBERS", 10)
    written(tmp_path / "a.zip", zipped({f"{index}.xmi": b"" for index in range(11)}))
    with pytest.raises(WeltError, match="limit of 10 files"):
        load_items(tmp_path)


def test_a_parquet_row_group_past_the_limit_is_refused(tmp_path, monkeypatch):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"tokens": [["a"] * 11], "tags": [["O"] * 11]}), tmp_path / "a.parquet")
    monkeypatch.setattr(f"{FILE_LIMITS}.MAX_PARQUET_VALUES", 10)
    with pytest.raises(WeltError, match="or of 10 values"):
        load_items(tmp_path / "a.parquet")


def test_a_parquet_row_is_measured_before_its_dictionary_is_expanded(tmp_path):
    import pyarrow.parquet

    words = pyarrow.DictionaryArray.from_arrays([0] * 10_000, ["a" * 10_000])
    table = pyarrow.table({"tokens": pyarrow.ListArray.from_arrays([0, 10_000], words), "tags": [["O"] * 10_000]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", store_schema=False)
    with pytest.raises(WeltError, match="A row is over the limit of 64 MB"):
        load_items(tmp_path / "a.parquet")


def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(f"{FILE_LIMITS}.MAX_TABLE_LINES", 10)
    with pytest.raises(WeltError, match="limit of 10 lines"):
        read_vocabulary(written(tmp_path / "a.tsv", "D1\trash\n" * 11))


def test_a_corpus_that_would_not_fit_in_memory_is_neither_imported_nor_trained_on(tmp_path, monkeypatch):
    store, path = Store(tmp_path / "data"), corpus_file(tmp_path / "a.jsonl", 5)
    monkeypatch.setattr(f"{FILE_LIMITS}.MAX_CORPUS_BYTES", 10_000)
    assert "MB of memory" in runner(tmp_path)("import", path, *SPANS, fails=True)
    assert store.tasks.all() == []
    with pytest.raises(WeltError, match="MB of memory"):
        Corpus(path).train_and_dev()
