"""Folds are balanced, never change, and are shared by a project's tasks."""

import sqlite3
from collections import Counter
from contextlib import closing
from hashlib import blake2b
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from recommender.folds import FOLD_COUNT, HELD_OUT_FOLD, assign_folds, get_fold
from recommender.store.database import open_database
from recommender.store.folds import load_folds
from recommender.store.records import digest
from recommender.store.store import Store
from recommender.store.tasks import Tasks
from recommender.tasks import Shape, TaskKey
from tests import toy
from trainer.fitting import fit, iterate_splits
from trainer.guidance.figures import learning_curve
from trainer.lessons.lesson import Lesson

SPANS, RELATIONS = Shape(), Shape(relational=True)


def compute_hash_fold(document):
    return int.from_bytes(blake2b(document.text.encode(), digest_size=4).digest()) % FOLD_COUNT


def count_fold_sizes(documents, folds):
    sizes = Counter(get_fold(document, folds) for document in documents)
    return [sizes[fold] for fold in range(FOLD_COUNT)]


def register_task(store, layer="Span", shape=SPANS, project=1):
    return store.tasks.register(TaskKey("team", project, layer, "label"), shape)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=6), st.integers(0, 1000))
def test_folds_stay_balanced_and_unchanged_as_documents_arrive(batch_sizes, seed):
    documents, folds = [], {}
    for index, batch_size in enumerate(batch_sizes):
        documents += toy.corpus(batch_size, seed=seed + index, sentences=batch_size)
        previous, folds = folds, assign_folds(documents, SPANS, folds)
        sizes = count_fold_sizes(documents, folds)
        assert previous.items() <= folds.items() and max(sizes) - min(sizes) <= 1


def test_a_sparse_layer_has_annotations_in_every_fold():
    annotated, folds = toy.corpus(4), {}
    documents = []
    for index, document in enumerate(annotated):
        documents += [document, *(replace(d, spans=(), complete=True) for d in toy.corpus(3, seed=index + 1))]
        folds = assign_folds(documents, SPANS, folds)
    assert count_fold_sizes(annotated, folds) == [1, 1, 1, 1]


def test_stored_folds_survive_a_restart_an_edit_and_a_deletion(tmp_path):
    store, documents = Store(tmp_path), toy.corpus(12)
    task = register_task(store)
    for count in range(1, 13):
        folds = load_folds(store.database, task, documents[:count])
    assert count_fold_sizes(documents, folds) == [3, 3, 3, 3]
    load_folds(store.database, task, documents[:2] + toy.corpus(5, seed=1))
    edited = [replace(document, spans=document.spans[:1]) for document in documents]
    assert load_folds(Store(tmp_path).database, task, edited + documents) == folds


def test_a_relation_task_shares_the_folds_of_its_span_task_and_another_project_does_not(tmp_path):
    store, documents = Store(tmp_path), toy.corpus(16)
    folds = load_folds(store.database, register_task(store), documents)
    held_out = [document for document in documents if get_fold(document, folds) == HELD_OUT_FOLD]
    relation_folds = load_folds(store.database, register_task(store, "Relation", RELATIONS), held_out)
    assert count_fold_sizes(held_out, relation_folds) == [4, 0, 0, 0]
    other_folds = load_folds(store.database, register_task(store, project=2), held_out)
    assert count_fold_sizes(held_out, other_folds) == [1, 1, 1, 1]


def test_a_document_gets_its_fold_when_it_is_first_trained_on(tmp_path):
    store, documents = Store(tmp_path), toy.corpus(8)
    task, empty = register_task(store), [replace(document, spans=()) for document in documents]
    assert load_folds(store.database, task, empty + documents[:1]).keys() == {digest(documents[0].text)}
    assert len(load_folds(store.database, task, empty, include_empty=True)) == 8


@pytest.mark.parametrize(("state", "expected_sizes"), [("promoted", [1, 4, 4, 3]), ("kept", [3, 3, 3, 3])])
def test_migration_holds_out_only_what_an_existing_encoder_never_saw(tmp_path, state, expected_sizes):
    with closing(sqlite3.connect(tmp_path / "welt.sqlite")) as connection:
        for script in sorted((files("recommender.store") / "migrations").iterdir())[:3]:
            connection.executescript(script.read_text())
        connection.executescript(
            f"""INSERT INTO tasks (endpoint, project, layer, feature, owner, shape)
                VALUES ('team', 1, 'Span', 'label', '', '{{}}'), ('team', 1, 'Relation', 'label', '', '{{}}');
                INSERT INTO runs (task, state, updated) VALUES (2, '{state}', 0); PRAGMA user_version = 3"""
        )
    unseen = next(document for document in toy.corpus(40) if compute_hash_fold(document) == HELD_OUT_FOLD)
    documents = [unseen, *[document for document in toy.corpus(40) if compute_hash_fold(document) == 1][:5]]
    documents += [document for document in toy.corpus(60) if compute_hash_fold(document) == 2][:6]
    database = open_database(tmp_path / "welt.sqlite")
    folds = load_folds(database, Tasks(database).get(1), documents)
    assert count_fold_sizes(documents, folds) == expected_sizes
    assert state == "kept" or get_fold(unseen, folds) == HELD_OUT_FOLD


def test_twelve_documents_with_one_hash_fold_get_a_review_and_a_curve(encoder, monkeypatch):
    monkeypatch.setattr("trainer.fitting._FEWEST_STEPS", 10)
    documents = [document for document in toy.corpus(80) if compute_hash_fold(document) == 1][:12]
    lesson = Lesson(documents, SPANS, encoder)
    assert [len(held_out) for _, held_out in iterate_splits(lesson)] == [3, 3, 3, 3]
    assert [point.documents for point in learning_curve(lesson, lambda: None).points] == [1, 2, 4, 9]


def test_a_fold_with_most_annotations_is_reviewed_and_scores_a_fine_tuned_encoder(encoder, monkeypatch):
    monkeypatch.setattr("trainer.fitting._FEWEST_STEPS", 10)
    documents = [*toy.corpus(1, seed=1, sentences=20), *toy.corpus(3)]
    lesson, scored = Lesson(documents, SPANS, encoder), []
    assert {units.document for _, held_out in iterate_splits(lesson) for units in held_out} == set(documents)
    fit(lesson, tuned_encoder=True, on_fold=scored.append)
    assert [fold.held_out for fold in scored] == [documents[:1]]
