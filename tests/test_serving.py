"""The loop as INCEpTION sees it, against a real server."""

import re
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests
from msgspec.structs import replace

from recommender.documents import Annotation
from tests import toy
from tests.client import RELATION, Client, wait_for
from tests.processes import Server, kill_tree

TAUGHT = toy.corpus(12)
(UNSEEN,) = toy.corpus(1, seed=1, sentences=6)
BLANK = replace(UNSEEN, spans=(), relations=())


def found(suggestions):
    return {suggestion.annotation for suggestion in suggestions}


def relabelled(documents, labels):
    return [
        replace(d, spans=tuple(Annotation(position, labels.get(label, label)) for position, label in d.spans))
        for d in documents
    ]


def test_learns_entities_and_explains_each(server, project):
    client = Client(server.url(), project)
    client.train(TAUGHT)
    suggestions = client.predict(BLANK)
    assert found(suggestions) == set(UNSEEN.spans)
    assert all(0 < s.score <= 1 and re.fullmatch(r"entropy \d\.\d\d bits; model 1", s.explanation) for s in suggestions)
    status = client.status()
    assert (status["documents"], status["labels"], status["silent"]) == (12, {"Drug": 36, "Disease": 36}, None)


def test_learns_relations_between_existing_spans(server, project):
    client = Client(server.url(), project, RELATION)
    client.train(toy.corpus(30))
    assert found(client.predict(replace(UNSEEN, relations=()))) == set(UNSEEN.relations)
    assert client.predict(BLANK) == []


def test_is_silent_and_says_why_until_it_is_trained(server, project):
    client = Client(server.url(), project)
    assert client.predict(UNSEEN) == []
    assert "training capability" in client.status()["silent"]


def test_an_unchanged_request_learns_nothing_again(server, project):
    client = Client(server.url(), project)
    client.train(TAUGHT, changed=1)
    client.train(TAUGHT, changed=1)
    client.train(TAUGHT, changed=2)
    assert client.status()["model_version"] == 1


def test_a_burst_is_merged_and_the_last_request_counts(server, project):
    client = Client(server.url(), project)
    bodies = [[client.entry(n, d) for n, d in enumerate(TAUGHT[:count])] for count in range(1, 13)]
    for documents in bodies:
        client.post("train", documents=documents)
    client.settle()
    assert client.status()["model_version"] < 12
    assert client.status()["labels"] == {"Drug": 36, "Disease": 36}


def test_unlearns_removed_annotations_and_documents(server, project):
    client = Client(server.url(), project)
    extra = toy.document("We saw the ward. Here zinc causes fever.", [("ward", "Place"), ("fever", "Disease")])
    client.train([*TAUGHT, extra])
    assert "Place" in {s.annotation.label for s in client.predict(replace(extra, spans=()))}
    drugs = [replace(d, spans=tuple(s for s in d.spans if s.label == "Drug"), relations=()) for d in TAUGHT]
    client.train(drugs)
    assert {s.annotation.label for s in client.predict(replace(extra, spans=()))} <= {"Drug"}
    assert found(client.predict(BLANK)) == {span for span in UNSEEN.spans if span.label == "Drug"}
    assert client.status()["documents"] == 12


def test_unlearns_the_very_last_annotation_though_no_train_follows(server, project):
    client = Client(server.url(), project)
    only = toy.document("Here aspirin works.", [("aspirin", "Drug")])
    client.train([only], changed=10)
    client.predict(replace(only, spans=()), number=0, changed=9)
    assert client.status()["documents"] == 1
    client.predict(replace(only, spans=()), number=0, changed=11)
    client.settle()
    assert client.predict(replace(only, spans=())) == []
    assert "removed" in client.status()["silent"]


def test_a_colleagues_untouched_copy_does_not_bring_deleted_preannotations_back(server, project):
    anna, ben = Client(server.url(), project), Client(server.url(), project, user="ben")
    given = [TAUGHT[0], toy.document("We saw the ward.", [("ward", "Wrong")])]
    anna.train(given, changed=-2)
    anna.train(given[:1], changed=-2)
    anna.predict(replace(given[1], spans=()), number=1, changed=5)
    for client, documents in ((ben, given), (anna, given[:1]), (ben, given)):
        client.train(documents, changed=-2)
        assert anna.status()["labels"] == {"Drug": 3, "Disease": 3}


def test_the_first_click_counts_before_any_training_ends(server, project):
    client = Client(server.url(), project)
    text = "Zorbex helps. We gave zorbex again."
    clicked = toy.document(text, [("Zorbex", "Drug")])
    client.train([clicked], wait=False)
    assert Annotation(toy.offsets(text, "zorbex"), "Drug") in found(client.predict(clicked, number=0))


def test_nothing_crosses_projects_endpoints_or_personal_annotators(server, project):
    Client(server.url("personal"), project).train(TAUGHT)
    Client(server.url("personal"), project, user="ben").train(relabelled(TAUGHT, {"Drug": "X", "Disease": "Y"}))
    labels = {
        name: {s.annotation.label for s in Client(server.url(endpoint), number, user=user).predict(BLANK)}
        for name, (endpoint, number, user) in {
            "own": ("personal", project, "anna"),
            "colleague": ("personal", project, "ben"),
            "newcomer": ("personal", project, "cleo"),
            "team": ("team", project, "anna"),
            "instance": ("personal-other", project, "anna"),
            "project": ("personal", -project, "anna"),
        }.items()
    }
    assert {name: seen for name, seen in labels.items() if seen} == {
        "own": {"Drug", "Disease"},
        "colleague": {"X", "Y"},
    }


def test_a_team_pools_its_annotators(server, project):
    anna, ben = Client(server.url(), project), Client(server.url(), project, user="ben")
    anna.train(TAUGHT[:6])
    ben.post("train", documents=[ben.entry(n, d) for n, d in enumerate(TAUGHT[6:], 6)])
    anna.train(TAUGHT[:6])
    assert anna.status()["labels"] == {"Drug": 36, "Disease": 36}
    assert found(Client(server.url(), project, user="cleo").predict(BLANK)) == set(UNSEEN.spans)


def test_keeps_to_the_tagset_and_leaves_markup_as_text(server, project):
    label = '<b a="1">&amp;\n💊'
    client = Client(server.url(), project)
    client.train(relabelled(TAUGHT, {"Drug": label}))
    tagset = {"tags": [{"tag": label}], "targets": [{"type": "custom.Span", "feature": "label"}]}
    assert {s.annotation.label for s in client.predict(BLANK, tagsets=[tagset])} == {label}


def test_reaches_the_end_of_a_long_document_for_several_clients_at_once(server, project):
    client = Client(server.url(), project)
    client.train(TAUGHT)
    (book,) = toy.corpus(1, seed=2, sentences=1500)
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(client.predict, [replace(book, spans=(), relations=())] * 3))
    assert all(found(reply) == set(book.spans) for reply in replies)


def test_the_pasted_url_says_what_it_is(server):
    for url in (server.url(), server.url() + "/"):
        assert "external recommender for INCEpTION" in requests.get(url, allow_redirects=False).text


def test_a_second_server_on_the_same_folder_is_refused(server):
    result = server.welt("serve", "--port", "1")
    assert result.returncode == 1
    assert "Another server uses" in result.stderr


def test_survives_kills_and_a_damaged_model_with_a_stored_token(tiny_encoder, tmp_path):
    with Server(tmp_path, encoder=tiny_encoder, token="") as server:
        (url,) = re.findall(r"http://127.0.0.1:\d+/\w{32}/team", server.log.read_text())
        assert "training capability" in server.log.read_text()
        client = Client(url, 1)
        client.train(TAUGHT, wait=False)
        kill_tree(server.process)
        server.start()
        client.settle()
        assert found(client.predict(BLANK)) == set(UNSEEN.spans)

        children = psutil.Process(server.process.pid).children(recursive=True)
        next(child for child in children if "trainer.quick.learner" in child.cmdline()).kill()
        client.train(TAUGHT[1:])
        (server.folder / "models/1/model-2.safetensors").write_bytes(b"damaged")
        assert client.post("predict", document=client.entry(99, BLANK)).status_code == 503
        client.settle()
        assert found(client.predict(BLANK)) == set(UNSEEN.spans)
        children = psutil.Process(server.process.pid).children(recursive=True)
    wait_for(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children), 20)
    assert [path for path in [server.folder, *server.folder.rglob("*")] if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize(
    ("setting", "message"), [({"schedule": "nightly"}, "WELT_SCHEDULE"), ({"token": "a/b"}, "WELT_TOKEN")]
)
def test_a_bad_setting_is_named(tmp_path, setting, message):
    result = Server(tmp_path, **setting).welt("serve")
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
