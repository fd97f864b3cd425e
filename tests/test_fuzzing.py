"""10,000 mutated requests and files. Each is either taken or refused with a message, and none raises anything else."""

import json
import random
from hashlib import sha1

import msgspec
import pytest
from cassis import load_cas_from_xmi
from msgspec.structs import replace

from recommender.documents import Annotation
from recommender.errors import WeltError
from recommender.formats import read_documents
from recommender.formats.jsonl import to_record
from recommender.formats.vocabulary import read_terms, read_vocabulary
from recommender.operations.archive import pack, unpack
from recommender.predictor import Predictor
from recommender.server.app import create_app
from recommender.settings import Settings, load_settings
from recommender.store.store import Store
from tests import mutation, toy
from tests.client import RELATION, SPAN, Client, to_xmi, type_system
from tests.stand_in import zipped
from trainer.quick.learner import Learner

DOCUMENT = toy.corpus(1, sentences=2)[0]
XMI, TYPES = to_xmi(DOCUMENT, changed=5).encode(), type_system().to_xml().encode()
PROJECT = {
    "source_documents": [{"name": "a.txt", "state": "ANNOTATION_FINISHED"}],
    "annotation_documents": [{"name": "a.txt", "user": "anna", "state": "FINISHED"}],
    "layers": [{"name": RELATION, "anchoring_mode": "TOKENS", "cross_sentence": False}],
}
FILES = {
    "a.jsonl": (1200, msgspec.json.encode(to_record("1", replace(DOCUMENT, rejected=(Annotation((0, 4), "X"),)), {}))),
    "a.conll": (800, b"-DOCSTART- O\n\nAda NNP B-PER\nLee NNP I-PER\nsang VBD O\n\nRome NNP B-LOC\n"),
    "a.conllu": (
        500,
        b"# text = du\n1-2\tdu\t_\t_\t_\t_\t_\t_\t_\t_\n"
        b"1\tde\tde\tADP\t_\t_\t3\tcase\t_\t_\n2\tle\tle\tDET\t_\t_\t3\tdet\t_\t_\n",
    ),
    "a.xmi": (1000, XMI),
    "a.json": (600, load_cas_from_xmi(XMI.decode(), type_system()).to_json().encode()),
    "cas.zip": (500, zipped({"a.xmi": XMI, "TypeSystem.xml": TYPES})),
    "project.zip": (
        600,
        zipped(
            {
                "exportedproject.json": json.dumps(PROJECT),
                "annotation/a.txt/anna.zip": zipped({"anna.xmi": XMI, "TypeSystem.xml": TYPES}),
            }
        ),
    ),
}


def outcomes(path, content, count, read):
    chooser, found = random.Random(path.name), set()
    path.write_bytes(content)
    assert read(path)
    for _ in range(count):
        path.write_bytes(mutation.of_file(path.name, content, chooser))
        try:
            read(path)
            found.add("read")
        except WeltError:
            found.add("refused")
    return found


@pytest.mark.parametrize("name", FILES)
def test_annotated_files(tmp_path, name):
    (tmp_path / "TypeSystem.xml").write_bytes(TYPES)
    chosen = (RELATION, "label") if name.endswith((".xmi", ".json", ".zip")) else ()

    def read(path):
        documents = [document for _, document in read_documents(path, *chosen)]
        for document in documents:
            offsets = [
                *document.tokens,
                *document.sentences,
                *(a.position for a in document.spans + document.relations),
            ]
            assert all(0 <= min(position) <= max(position) <= len(document.text) for position in offsets)
        return documents

    assert outcomes(tmp_path / name, FILES[name][1], FILES[name][0], read) == {"read", "refused"}


@pytest.mark.parametrize("read", [read_terms, read_vocabulary])
def test_tables(tmp_path, read):
    content = b'id,term,label\nD1,"liver, acute",Organ\nD2,aspirin,Drug\n'
    assert outcomes(tmp_path / "table.csv", content, 500, read) == {"read", "refused"}


def test_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("WELT_CONFIG", str(tmp_path / "welt.toml"))
    content = b'port = 5001\nschedule = "0 2 * * *"\n[[tasks]]\nproject = 3\nnightly_weighting = "ens:0.5-ner"\n'
    assert outcomes(tmp_path / "welt.toml", content, 300, lambda _: load_settings()) == {"read", "refused"}


def test_backups(tmp_path):
    (tmp_path / "data/models/1").mkdir(parents=True)
    for name in ("welt.sqlite", "models/1/vocabulary.json"):
        (tmp_path / "data" / name).write_text("[1]")
    pack(tmp_path / "data", tmp_path / "backup.zip", encoder_directories=[], damage=[])
    (tmp_path / "out").mkdir()
    found = outcomes(
        tmp_path / "backup.zip",
        (tmp_path / "backup.zip").read_bytes(),
        300,
        lambda path: unpack(path, tmp_path / "out"),
    )
    assert "refused" in found
    assert {path.name for path in tmp_path.iterdir()} == {"data", "backup.zip", "out"}


@pytest.fixture(scope="module")
def service(tiny_encoder, tmp_path_factory):
    settings = Settings(
        data_dir=tmp_path_factory.mktemp("data"),
        encoder=str(tiny_encoder),
        token="t",
        webhook_secret="s",
        inception_url="http://inception.invalid",  # A webhook only notes a request, and nothing here acts on it.
    )
    store = Store(settings.data_dir)
    web = create_app(settings, store, Predictor(store, settings), lambda: None).test_client()
    for layer in (SPAN, RELATION):
        client = Client("", 1, layer)
        web.post("/t/team/train", json=client.body(documents=[client.entry(0, DOCUMENT)]))
    Learner(store, settings).catch_up()
    return web


@pytest.mark.parametrize(("verb", "success"), [("predict", 200), ("train", 204)])
@pytest.mark.parametrize("layer", [SPAN, RELATION])
def test_requests(service, verb, success, layer):
    client, chooser = Client("", 1, layer), random.Random(verb + layer)
    tagsets = [{"tags": [{"tag": "Drug"}], "targets": [{"type": layer, "feature": "label"}]}]
    entry = client.entry(0, DOCUMENT, changed=5)
    body = json.dumps(
        client.body(**({"documents": [entry]} if verb == "train" else {"document": entry, "tagsets": tagsets}))
    )
    statuses = {
        service.post(f"/t/team/{verb}", data=mutation.of_file("a.json", body.encode(), chooser)).status_code
        for _ in range(750)
    }
    assert statuses == {success, 400}


def test_webhooks(service):
    chooser, statuses = random.Random(0), set()
    for _ in range(200):
        body = mutation.of_file("a.json", b'{"projectId": 1, "documentState": "CURATION-COMPLETE"}', chooser)
        statuses.add(
            service.post("/webhook", data=body, headers={"X-AERO-Signature": sha1(b"s" + body).hexdigest()}).status_code
        )
    assert statuses == {204, 400}


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("XML_DEPTH", 1, "nested"),
        ("XML_NODES", 20, "XML tags"),
        ("TRAIN_DOCUMENTS", 0, "documents"),
        ("LABELS_IN_A_DOCUMENT", 1, "different labels"),
        ("TASKS", 2, "tasks"),
    ],
)
def test_past_a_limit_a_request_is_refused(service, monkeypatch, limit, value, cause):
    client = Client("", 987)
    monkeypatch.setattr(f"recommender.limits.{limit}", value)
    reply = service.post("/t/team/train", json=client.body(documents=[client.entry(0, DOCUMENT)]))
    assert (reply.status_code, f"{value} " in reply.text, cause in reply.text) == (400, True, True)
