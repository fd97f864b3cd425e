"""Requests that a real INCEpTION sent, with our replies loaded by Apache UIMA through Java's HTTP client."""

import gzip
import json
import re
import subprocess
from pathlib import Path

import pytest
import requests

from tests.client import Client

JAVA = Path(__file__).with_name("java")


@pytest.fixture(scope="module")
def classpath(program, tmp_path_factory):
    listing = tmp_path_factory.mktemp("java") / "classpath"
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"
    subprocess.run([program("mvn"), "-q", "-B", "-f", JAVA, goal, f"-Dmdep.outputFile={listing}"], check=True)
    return listing.read_text()


@pytest.fixture
def java(program, classpath, tmp_path):
    def post(*calls):
        arguments = []
        for number, (url, body) in enumerate(calls):
            (tmp_path / str(number)).write_text(json.dumps(body))
            arguments += [url, tmp_path / str(number)]
        command = [program("java"), "-XX:TieredStopAtLevel=1", "-cp", classpath, JAVA / "UimaClient.java", *arguments]
        return [json.loads(line) for line in subprocess.check_output(command).splitlines()]

    return post


@pytest.fixture
def captured(samples, project):
    def load(name):
        body = json.loads(gzip.decompress((samples / f"{name}.json.gz").read_bytes()))
        body["metadata"]["projectId"] = project
        return body

    return load


def without(body, tag):
    """The predict request with no annotations of one layer, which the server would not suggest again."""
    xmi = body["document"]["xmi"]
    element = re.compile(rf'<{tag} xmi:id="(\d+)"[^>]*/>')
    removed = set(element.findall(xmi))
    members = re.search(r'members="([^"]*)"', xmi)[1]
    xmi = element.sub("", xmi).replace(members, " ".join(m for m in members.split() if m not in removed))
    return body | {"document": body["document"] | {"xmi": xmi}}


def test_the_peers_requests_train_and_predict(server, project, captured, java):
    url = server.url()
    wikigold = captured("recommender-requests/predict_wikigold_ner")
    sentiment = captured("recommender-requests/training_sentence_sentiment")
    trained = java((f"{url}/train", sentiment), (f"{url}/train", wikigold | {"documents": [wikigold["document"]]}))
    assert trained == [{"status": 204, "error": ""}] * 2
    Client(url, project).settle()

    entities, sentences = java(
        (f"{url}/predict", without(wikigold, r"\w+:NamedEntity")),
        (f"{url}/predict", captured("recommender-requests/predict_sentence_sentiment")),
    )
    assert 450 < len(entities["suggestions"]) < 700
    assert len(sentences["suggestions"]) > 190
    assert all(0 < s["score"] <= 1 for s in entities["suggestions"] + sentences["suggestions"])


def test_every_layer_kind_of_inception_41_trains_and_predicts(server, project, captured, java):
    """Each kind is asked about the document that it trained on, with that layer or feature emptied."""
    emptied = {
        "entity": lambda xmi: xmi.replace(' label="Chemical"', "").replace(' label="Disease"', ""),
        "relation": lambda xmi: re.sub(r'(<custom:Relation [^>]*) label="causes"', r"\1", xmi),
        "sentences": lambda xmi: xmi.replace(' label="finding"', ""),
        "characters": lambda xmi: xmi.replace(' label="stem"', ""),
        "boolean": lambda xmi: xmi.replace('negated="true"', 'negated="false"'),
        "multi-value": lambda xmi: re.sub(r"<tags>\w+</tags>", "", xmi),
        "link": lambda xmi: xmi.replace(' args="1 4"', ""),
    }
    calls = []
    for kind, empty in emptied.items():
        train, predict = (captured(f"inception-41/requests/{kind}-{verb}") for verb in ("train", "predict"))
        assert requests.post(f"{server.url()}/train", json=train).status_code == 204
        example = train["documents"][0] | {"xmi": empty(train["documents"][0]["xmi"]), "documentId": 9}
        calls += [(f"{server.url()}/predict", body) for body in (predict, predict | {"document": example})]
    Client(server.url(), project).settle()

    replies = java(*calls)
    assert {reply["status"] for reply in replies} == {200}
    found = {kind: reply["suggestions"] for kind, reply in zip(emptied, replies[1::2], strict=True)}
    assert {kind: [s["text"] for s in suggestions] for kind, suggestions in found.items()} == {
        "entity": ["Carboplatin", "vomiting", "fever"],
        "relation": ["vomiting"],
        "sentences": ["No fever followed."],
        "characters": ["platin"],
        "boolean": ["fever"],
        "multi-value": ["Carboplatin", "Carboplatin"],
        "link": ["triggered", "triggered"],
    }
    assert (found["relation"][0]["Governor"], found["relation"][0]["Dependent"]) == ("Carboplatin", "vomiting")


def test_java_gets_our_sentence_even_while_it_is_still_sending(server, java):
    large = {"typeSystem": "x" * 20 * 2**20}
    oversized, refused = java((f"{server.url()}/train", large), (f"{server.root}/wrong/team/train", large))
    assert (oversized["status"], refused["status"]) == (413, 403)
    assert "WELT_MAX_BODY_MB" in oversized["error"]
