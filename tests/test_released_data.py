"""What the release with schema 3 stored opens with every annotation, and predicts alike, with no network."""

import json
import shutil

import httpx2
import huggingface_hub
import pytest
from huggingface_hub.utils._http import default_client_factory

from recommender.documents import Annotation, Document
from recommender.model.folder import TrainedModel
from recommender.settings import load_settings
from recommender.store import findings
from recommender.store.store import Store
from recommender.tasks import Shape
from tests.client import Client, suggestions_in
from tests.data_folder import http_client, run
from tests.released import ENCODER, extract_released_files
from trainer.quick.learner import Learner

SCORE_TOLERANCE = 0.05
"""Processors differ in whether they run the encoder in int8 and the heads in bfloat16."""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return extract_released_files(tmp_path_factory.mktemp("released"))


@pytest.fixture(autouse=True)
def offline_hub(released, monkeypatch):
    """The encoder is in the cache alone, under `refs/main`, as the release left it."""

    def refuse(request):
        raise httpx2.ConnectError("Name or service not known", request=request)

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(released / "hub"))
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=httpx2.MockTransport(refuse)))
    yield
    huggingface_hub.set_client_factory(default_client_factory)


@pytest.fixture(scope="module")
def expected(released):
    return json.loads((released / "data.json").read_text())


@pytest.fixture(params=["upgraded", "restored"])
def data_directory(request, released, tmp_path):
    if request.param == "upgraded":
        return shutil.copytree(released / "data", tmp_path / "data")
    run(tmp_path / "data", "restore", released / "backup.zip")
    return tmp_path / "data"


def to_annotations(rows):
    return tuple(Annotation(tuple(position), label) for position, label in rows)


def to_document(case):
    sentences, tokens = (tuple(map(tuple, case[name])) for name in ("sentences", "tokens"))
    return Document(case["text"], sentences, tokens, to_annotations(case["spans"]))


def summarize_document(document):
    fields = {name: getattr(document, name) for name in ("text", "spans", "relations", "rejected", "complete")}
    return json.loads(json.dumps(fields))


def assert_same_suggestions(suggestions, case):
    scores = {suggestion.annotation: suggestion.score for suggestion in suggestions}
    expected_scores = {Annotation(tuple(position), label): score for position, label, score in case["suggestions"]}
    assert scores == pytest.approx(expected_scores, abs=SCORE_TOLERANCE), case


def request_suggestions(client, token, case):
    sender = Client("", case["project"], case["layer"], case["user"])
    body = sender.body(document=sender.entry(case["document_id"], to_document(case)))
    reply = client.post(f"/{token}/{case['endpoint']}/predict", json=body)
    assert reply.status_code == 200, reply.text
    return suggestions_in(reply.json["document"], case["layer"])


def test_migration_keeps_every_annotation_version_and_finding(data_directory, expected):
    store = Store(data_directory)
    assert [task.id for task in store.tasks.all()] == [task["id"] for task in expected["tasks"]]
    for task, stored in zip(store.tasks.all(), expected["tasks"], strict=True):
        key = task.key
        assert (key.endpoint, key.project, key.layer, key.owner, task.pinned, task.chosen) == tuple(
            stored[name] for name in ("endpoint", "project", "layer", "owner", "pinned", "tuned_by")
        )
        copies = [copy.key._asdict() | summarize_document(copy.content) for copy in store.copies.read(task.id)]
        assert copies == stored["copies"]
        assert list(map(summarize_document, store.documents(task).values())) == stored["documents"]
        assert all(store.findings.get(task.id, getattr(findings, kind)) for kind in stored["findings"])


def test_every_task_predicts_alike_under_its_generated_token(data_directory, expected):
    client = http_client(data_directory)[0]
    for case in expected["predictions"]:
        assert_same_suggestions(request_suggestions(client, expected["token"], case), case)


def test_learning_continues_on_the_pinned_encoder(released, expected, tmp_path):
    client, store = http_client(shutil.copytree(released / "data", tmp_path / "data"))
    (before,) = [task for task in store.tasks.all() if task.pinned]
    store.tasks.request_update(before.id)
    Learner(store, load_settings(data_dir=store.folder)).catch_up()
    after = store.tasks.get(before.id)
    assert after.model.version > before.model.version
    assert (after.error, after.pinned, after.model.tuned_by) == (None, True, before.model.tuned_by)
    assert after.model.encoder.startswith(ENCODER) and after.model.labels == before.model.labels
    for case in (case for case in expected["predictions"] if case["project"] == before.key.project):
        suggested = [suggestion.annotation for suggestion in request_suggestions(client, expected["token"], case)]
        assert tuple(suggested) == to_annotations(row[:2] for row in case["suggestions"])


@pytest.mark.parametrize("architecture", ["span", "tagger", "conner", "spert", "aspert", "tablert-cnn"])
def test_trained_directory_predicts_alike(released, architecture):
    model = TrainedModel.load(released / "trained" / architecture)
    for case in json.loads((released / "trained.json").read_text())[architecture]:
        assert_same_suggestions(model.suggest(to_document(case), Shape(case["is_relation"])).suggestions, case)
