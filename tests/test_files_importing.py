"""Which documents and annotations an import takes, and which earlier import it replaces."""

import json
import shutil

import pytest

from recommender.formats import write_jsonl
from recommender.store.store import Store
from recommender.tasks import Shape
from tests import toy
from tests.test_files_commands import RELATIONS, SPANS, corpus_file, runner

CONCEPTS = (*SPANS[:-1], "concept")


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "data")


@pytest.fixture
def welt(tmp_path, store):
    return runner(tmp_path)


def write_cases(path, numbers):
    documents = [toy.document(f"Case {number} has fever.", [("fever", "Disease")], complete=True) for number in numbers]
    write_jsonl(path, ((str(index), document) for index, document in enumerate(documents)))
    return path


def load_documents(store):
    return list(store.documents(store.tasks.get(1)).values())


def get_case_numbers(store):
    return sorted({int(document.text.split()[1]) for document in load_documents(store)})


def erase_origins(store):
    """Earlier releases stored none."""
    store.database.execute("UPDATE copies SET fingerprint = ''")


@pytest.mark.parametrize("history", ["present", "deleted", "stored without origin"])
@pytest.mark.parametrize("other_numbers", [[1], [1, 7, 8, 9]])
def test_another_file_of_the_same_name_replaces_nothing(welt, store, tmp_path, history, other_numbers):
    welt("import", first_path := write_cases(tmp_path / "A/train.jsonl", [1, 2, 3]), *SPANS)
    if history == "deleted":
        first_path.unlink()
    elif history == "stored without origin":
        erase_origins(store)
    other_path = write_cases(tmp_path / "B/train.jsonl", other_numbers)
    assert "1 of its 3 text(s) are in this one too" in welt("import", other_path, fails=True)
    assert get_case_numbers(store) == [1, 2, 3]
    welt("import", other_path, "--name", "B")
    assert get_case_numbers(store) == sorted({1, 2, 3, *other_numbers})


def test_a_similar_file_replaces_an_import_only_by_name(welt, store, tmp_path):
    welt("import", write_cases(tmp_path / "A/train.jsonl", [1, 2, 3]), *SPANS)
    other_path = write_cases(tmp_path / "B/train.jsonl", [1, 2, 4])
    assert "`--name train.jsonl` to replace it" in welt("import", other_path, fails=True)
    assert "Removed 1 text(s)" in welt("import", other_path, "--name", "train.jsonl")
    assert get_case_numbers(store) == [1, 2, 4]


@pytest.mark.parametrize("history", ["in place", "moved", "stored without origin"])
def test_an_edited_file_replaces_itself(welt, store, tmp_path, history):
    welt("import", path := write_cases(tmp_path / "A/train.jsonl", [1, 2, 3]), *SPANS)
    if history == "moved":
        path = shutil.move(path, tmp_path / "train.jsonl")
    elif history == "stored without origin":
        erase_origins(store)
    welt("import", write_cases(path, [2, 3, 4]))
    assert get_case_numbers(store) == [2, 3, 4]
    welt("import", write_cases(path, [4]))
    assert get_case_numbers(store) == [4]


def test_an_import_takes_one_split_and_names_the_other_files(welt, store, tmp_path, caplog):
    write_cases(tmp_path / "corpus/x_train.jsonl", [1, 2])
    write_cases(tmp_path / "corpus/x_test.jsonl", [3])
    welt("import", tmp_path / "corpus", *SPANS)
    assert "nothing changed" in welt("import", tmp_path / "corpus", "--split", "train")
    assert (get_case_numbers(store), "'x_test.jsonl'" in caplog.text) == ([1, 2], True)
    assert "as 'corpus-test'" in welt("import", tmp_path / "corpus", "--split", "test")
    assert get_case_numbers(store) == [1, 2, 3]
    assert "Imported 3 document(s) as 'corpus'" in welt("import", tmp_path / "corpus", "--split", "all")


def test_the_built_in_relation_layer_takes_relations(welt, store, tmp_path):
    welt("import", corpus_file(tmp_path / "a.jsonl", 5), *RELATIONS)
    assert store.tasks.get(1).shape.relational
    assert [d.relations for d in load_documents(store)] == [d.relations for d in toy.corpus(5)]


def test_a_layer_that_turns_out_to_hold_relations_learns_the_imported_ones(welt, store, tmp_path):
    welt("import", corpus_file(tmp_path / "a.jsonl", 5), "--project", 1, "--layer", "a.Causes", "--feature", "label")
    welt("import", write_cases(tmp_path / "entities.jsonl", [1]))
    assert [document.relations for document in load_documents(store)] == [()] * 6
    store.tasks.register(store.tasks.get(1).key, Shape(relational=True))
    assert [d.relations for d in load_documents(store)] == [d.relations for d in toy.corpus(5)]


def test_a_file_without_relations_is_no_negative_evidence(welt, store, tmp_path, caplog):
    corpus_file(tmp_path / "corpus/a.jsonl", 5)
    (tmp_path / "corpus/b.conll").write_text("aspirin B-Drug\ncauses O\nfever B-Disease\n")
    welt("import", tmp_path / "corpus", *RELATIONS)
    assert (len(load_documents(store)), "'b.conll'" in caplog.text) == (5, True)


def test_a_concept_feature_takes_concepts_and_never_entity_types(welt, store, tmp_path):
    types_path = write_cases(tmp_path / "types.jsonl", [1])
    assert "only labels such as 'Disease'" in welt("import", types_path, *CONCEPTS, fails=True)
    entities = [{"begin": 0, "end": 5, "label": "Disease", "concept": "D005334"}]
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": "Fever rose.", "entities": entities}))
    assert "labels: 'D005334' 1." in welt("import", tmp_path / "a.jsonl", *CONCEPTS)
    assert "nothing changed" in welt("import", tmp_path / "a.jsonl")
    welt("export", "--out", tmp_path / "b.jsonl")
    assert "labels: 'D005334' 1." in welt("import", tmp_path / "b.jsonl")
    assert "labels: 'Disease' 1." in welt("import", types_path, "--from-feature", "label")
