"""Bad requests get one plain sentence, and change nothing."""

import json
import random

import pytest
import requests

from tests import toy
from tests.client import RELATION, Client

TAUGHT = toy.corpus(3)


@pytest.fixture(scope="module")
def client(server):
    taught = Client(server.url(), project=1)
    taught.train(TAUGHT)
    return taught


def edit_xmi(old, new):
    def edit(body):
        assert old in body["document"]["xmi"]
        body["document"]["xmi"] = body["document"]["xmi"].replace(old, new, 1)

    return edit


FAULTS = {
    "no layer": lambda body: body["metadata"].update(layer="custom.Missing"),
    "no feature": lambda body: body["metadata"].update(feature="missing"),
    "not attached to text": lambda body: body["metadata"].update(layer="uima.cas.Sofa"),
    "takes no suggestions": lambda body: body["metadata"].update(
        layer="de.tudarmstadt.ukp.clarin.webanno.api.type.CASMetadata", feature="lastChangedOnDisk"
    ),
    "anchoringMode": lambda body: body["metadata"].update(anchoringMode="pages"),
    "projectId": lambda body: body["metadata"].update(projectId=2**70),
    "metadata": lambda body: body.pop("metadata"),
    "type system is not well-formed": lambda body: body.update(typeSystem="<types"),
    "not a valid UIMA type system": lambda body: body.update(
        typeSystem=body["typeSystem"].replace("uima.tcas.Annotation", "no.Such")
    ),
    "document is not well-formed": edit_xmi("</xmi:XMI>", ""),
    "no initial view": edit_xmi("_InitialView", "other"),
    "do not fit": edit_xmi('end="4"', 'end="4000"'),
    "not a whole number": edit_xmi('end="4"', 'end="four"'),
    "DOCTYPE": edit_xmi("<xmi:XMI", '<!DOCTYPE x [<!ENTITY e "text">]><xmi:XMI'),
}


@pytest.mark.parametrize("verb", ["train", "predict"])
@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_named_in_one_sentence(client, verb, cause):
    before = client.status()
    body = json.loads(json.dumps(client.body(document=client.entry(7, TAUGHT[0]))))
    FAULTS[cause](body)
    if verb == "train":
        body["documents"] = [client.entry(8, TAUGHT[1]), body.pop("document")]
    reply = requests.post(f"{client.url}/{verb}", json=body)
    assert (reply.status_code, reply.headers["Content-Type"]) == (400, "text/plain; charset=utf-8")
    assert cause in reply.text
    assert reply.text.endswith(".")
    assert ". " not in reply.text
    assert client.status() == before


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("/sesame/team/train", b"{", 400),
        ("/sesame/team/train", b"[" * 100_000, 400),
        ("/sesame/team/predict", b'{"typeSystem": "\xff"}', 400),
        ("/sesame/team/train", b"x" * 17 * 2**20, 413),
        ("/wrong/team/train", b"{}", 403),
        ("/s%C3%A9same/team/train", b"{}", 403),
        ("/sesame/teams/train", b"{}", 404),
        ("/sesame/train", b"{}", 404),
        ("/sesame/team//train", b"{}", 404),
        ("/worker/runs/1/attempts", b"", 401),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_wrong_address_or_body_is_refused(server, path, body, status):
    reply = requests.post(server.root + path, body, headers={"Authorization": "Bearer sesame"}, allow_redirects=False)
    assert reply.status_code == status
    assert "<" not in reply.text
    assert "Traceback" not in server.log.read_text()


@pytest.mark.parametrize("layer", ["custom.Span", RELATION])
def test_mutated_documents_never_break_the_server_or_the_learner(server, project, layer):
    client, chooser = Client(server.url(), project, layer), random.Random(0)
    client.train(TAUGHT)
    entry, statuses = client.entry(0, TAUGHT[0]), set()
    values = ["", "0", "1", "3", "-1", "17", "60", "99999999999999999999", "x", "²", "2 3"]
    accepted = []
    for number in range(150):
        parts = entry["xmi"].split('"')
        for _ in range(3):
            parts[chooser.randrange(1, len(parts), 2)] = chooser.choice(values)
        mutated = entry | {"xmi": '"'.join(parts), "documentId": number}
        statuses.add(status := client.post("predict", document=mutated).status_code)
        accepted += [mutated] * (status == 200)
    assert statuses == {200, 400}
    assert client.post("train", documents=accepted).status_code == 204
    client.settle()
    assert client.status()["error"] is None
