"""Listing, rolling back, pinning and pruning versions, and opening those of release 0.1.0."""

import json
from importlib.resources import files

import pytest
import torch
from click.testing import CliRunner
from msgspec.structs import replace
from safetensors.torch import save_file

from recommender.cli import welt
from recommender.model.encoder.pretrained import Encoder
from recommender.model.encoder.tuned import load_tuned
from recommender.settings import Settings
from recommender.store.copies import Copy, CopyKey, Stage
from recommender.store.database import Database
from recommender.store.runs import RunState
from recommender.store.siblings import joint_documents
from recommender.store.store import Store
from recommender.tasks import Shape, TaskKey
from tests import toy
from trainer.quick.learner import Learner


@pytest.fixture
def store(tmp_path, tiny_encoder, monkeypatch):
    monkeypatch.setattr("trainer.fitting._FEWEST_STEPS", 2)
    store = Store(tmp_path)
    task = store.tasks.register(TaskKey("team", 1, "custom.Span", "label"), Shape())
    store.copies.update(task.id, [Copy(CopyKey("1", "ada", Stage.FINISHED), toy.corpus(1)[0])])
    store.learn = Learner(store, Settings(encoder=str(tiny_encoder), kept_versions=2)).catch_up
    store.learn()
    return store


def start_run(store):
    (run,) = store.runs.request(lambda task: True, force=True)
    run = store.runs.claim(run.id, 0, store.tasks.get(1).model.encoder)
    save_file({}, store.tuned_encoder_path(1, run.id))
    return run


def promote(store, run=None):
    store.runs.report(run or start_run(store), RunState.PROMOTED, "It was better.")
    store.learn()


def models(store, *arguments):
    result = CliRunner().invoke(welt, ["models", *map(str, arguments), "--data-dir", str(store.folder)])
    store.learn()
    return result


def serving(store):
    return store.tasks.get(1).model.tuned_by or 0


def test_rolls_back_through_the_kept_versions_and_forward_again(store):
    for _ in range(3):
        promote(store)
    listed = models(store).output.splitlines()
    assert [(line[0], line[1:].split()[0], line[1:].split()[3]) for line in listed[1:4]] == [
        ("*", "3", "promoted"),
        (" ", "2", "promoted"),
        (" ", "1", "pruned"),
    ]
    assert [(models(store, "rollback").exit_code, serving(store)) for _ in range(3)] == [(0, 2), (0, 0), (1, 0)]
    assert "it has 3, 2, 0" in models(store, "rollback", 1).output
    models(store, "rollback", 3)
    (task,) = json.loads(models(store, "--json").output)
    assert [version["run"]["id"] for version in task["versions"] if version["serves"]] == [3]


def test_a_pinned_version_outlasts_runs_and_pruning(store):
    promote(store)
    promote(store)
    under_way = start_run(store)
    assert "pinned" in models(store, "pin", 1).output
    promote(store, under_way)
    assert (serving(store), store.runs.get(under_way.id).state) == (1, RunState.KEPT)
    assert store.runs.request(lambda task: True, force=True) == []
    models(store, "unpin")
    promote(store)
    assert serving(store) == 4


def test_the_first_release_s_data_keeps_its_promoted_encoder(tmp_path, tiny_encoder):
    old = Database(tmp_path / "welt.sqlite")
    old.migrate([(files("recommender.store") / "migrations/001_create.sql").read_text()])
    old.execute(
        "INSERT INTO tasks (endpoint, project, layer, feature, owner, shape) VALUES ('team', 1, 'l', 'f', '', '{}')"
    )
    for state in ("promoted", "promoted", "kept"):
        old.execute("INSERT INTO runs (task, state, updated) VALUES (1, ?, 0)", state)
    store = Store(tmp_path)
    assert (store.tasks.get(1).chosen, store.tasks.get(1).pinned, len(store.runs.of_task(1))) == (2, False, 3)

    weights = {name: weight + 1 for name, weight in Encoder(str(tiny_encoder)).tuned_weights().items()}
    save_file(weights, tmp_path / "encoder")  # With no notes on its reading.
    encoder, published = load_tuned(str(tiny_encoder), tmp_path / "encoder")
    assert published is None and encoder.reading.mixed
    assert all(torch.equal(weight, weights[name]) for name, weight in encoder.tuned_weights().items())


def test_running_out_of_memory_is_not_taken_for_a_damaged_version(store, monkeypatch):
    def fail(*_):
        raise RuntimeError("can't allocate memory")

    monkeypatch.setattr("recommender.model.encoder.tuned.Encoder", fail)
    promote(store)
    assert store.tasks.get(1).error and store.tuned_encoder_path(1, 1).exists()


def test_finished_spans_stay_finished_beside_unfinished_relations(store):
    whole = toy.corpus(1, seed=4)[0]
    relations = store.tasks.register(TaskKey("team", 1, "custom.Relation", "label"), Shape(relational=True))
    store.copies.update(1, [Copy(CopyKey("1", "ada", Stage.FINISHED), replace(whole, relations=(), complete=True))])
    store.copies.update(
        2, [Copy(CopyKey("1", "ada", Stage.IN_PROGRESS), replace(whole, relations=whole.relations[:1]))]
    )
    (joint,) = joint_documents(store, store.tasks.get(1), relations)
    assert (joint.complete, joint.relations) == (True, whole.relations[:1])
    assert len(joint.disputed) == len(whole.sentences) - 1
