"""Files that look readable, and would give other annotations than their authors meant."""

import json

import pytest

from recommender.errors import WeltError
from recommender.formats import read_documents
from recommender.formats.vocabulary import read_terms, read_vocabulary
from tests.test_files_reading import labelled, written


@pytest.mark.parametrize(
    ("entities", "cause"),
    [
        ([{"begin": 0, "end": 3, "type": "PER"}], "rename that key to `label`"),
        ([{"begin": 0, "end": 2, "label": "PER", "text": "Zoë"}], "looks inclusive"),
        ([{"begin": 9, "end": 12, "label": "PER", "text": "Ada"}], "count code points"),
        ([{"begin": begin, "end": begin + 2, "label": "PER"} for begin in (0, 8, 16)], "look inclusive"),
        ([{"begin": begin, "end": begin + 3, "label": "X"} for begin in (5, 9, 13)], "not in bytes"),
    ],
)
def test_json_lines_in_another_convention_are_refused(tmp_path, entities, cause):
    path = written(tmp_path / "a.jsonl", json.dumps({"text": "Zoë met Ada and Bob.", "entities": entities}))
    with pytest.raises(WeltError, match=cause):
        list(read_documents(path))


def test_labels_that_look_the_same_are_one_label(tmp_path):
    entities = [{"begin": 0, "end": 3, "label": label} for label in ("Clé", " Clé ", "Cle\u0301")]
    path = written(tmp_path / "a.jsonl", json.dumps({"text": "Ada", "entities": entities}))
    assert [labelled(document) for _, document in read_documents(path)] == [[("Ada", "Clé")]]


def test_extra_keys_that_agree_with_an_entity_are_accepted(tmp_path):
    entities = [{"begin": 0, "end": 3, "label": "PER", "type": {"id": 1}, "text": "ada"}]
    path = written(tmp_path / "a.jsonl", json.dumps({"text": "Ada ada", "entities": entities}))
    assert [labelled(document) for _, document in read_documents(path)] == [[("Ada", "PER")]]


@pytest.mark.parametrize(
    ("content", "column", "expected"),
    [
        ("1 CD O\n\nAda NNP B-PER\n", None, [("Ada", "PER")]),
        ("0 Ada B-PER\n1 left O\n", None, [("Ada", "PER")]),
        ("Ada B-PER\nB M-PER\nKing E-PER\n", "2", [("Ada B King", "PER")]),
        ("la RD\ncasa S\ndi E\n", "2", [("la", "RD"), ("casa", "S"), ("di", "E")]),
    ],
)
def test_conll_columns_and_tags(tmp_path, content, column, expected):
    documents = read_documents(written(tmp_path / "a.conll", content), feature=column)
    assert [span for _, document in documents for span in labelled(document)] == expected


def test_bare_entity_tags_of_a_dataset_join_adjacent_words(tmp_path):
    import pyarrow.parquet

    table = pyarrow.table({"tokens": [["Ada", "King", "left"]], "ner_tags": [["person", "person", "O"]]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert [labelled(document) for _, document in read_documents(tmp_path / "a.parquet")] == [[("Ada King", "person")]]


@pytest.mark.parametrize(
    ("read_table", "content", "expected"),
    [
        (read_terms, "1,3-butadiene;Toxin\n", [("1,3-butadiene", "Toxin")]),
        (read_terms, "entity,label\nheparin,Drug\n", [("heparin", "Drug")]),
        (read_terms, "label,pattern\nDrug,heparin\n", [("heparin", "Drug")]),
        (read_vocabulary, "parent_id,id,name\nP1,C1,rash\n", [("C1", "rash")]),
    ],
)
def test_table_columns(tmp_path, read_table, content, expected):
    assert read_table(written(tmp_path / "a.csv", content)) == expected


@pytest.mark.parametrize(
    ("read_table", "content", "cause"),
    [
        (read_terms, "Product name,ATC code\nheparin,B01\n", "looks like a header"),
        (read_vocabulary, "rash\tD1\ncough\tD2\n", "identifier second"),
        (read_vocabulary, "parent_id,child_id,name\nP1,C1,rash\n", "could each be the identifier"),
        (read_vocabulary, "id,conceptId,term\n91,C1,rash\n", "could each be the identifier"),
    ],
)
def test_ambiguous_table_columns_are_refused(tmp_path, read_table, content, cause):
    with pytest.raises(WeltError, match=cause):
        read_table(written(tmp_path / "a.csv", content))
