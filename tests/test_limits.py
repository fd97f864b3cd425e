"""Past each limit, at its real value, the real server or command refuses while it has little memory to spare."""

import resource
import string
import subprocess
import sys
import zipfile
from functools import partial

import psutil
import pytest
import requests

from recommender import limits
from recommender.store.store import Store
from recommender.tasks import Shape, TaskKey
from tests import toy
from tests.client import Client
from tests.processes import WELT, Server, environment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")

MB = 2**20
SPARE = 200 * MB
DOCUMENT = toy.document("Here zinc works.", [("zinc", "Drug")])


@pytest.fixture(scope="module")
def capped(tiny_encoder, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("capped"), encoder=tiny_encoder) as server:
        (answering,) = psutil.Process(server.process.pid).children()
        answering.rlimit(psutil.RLIMIT_DATA, (answering.memory_info().data + SPARE,) * 2)
        yield server
        assert answering.is_running() and "Traceback" not in server.log.read_text()


def refusal(server, *xmis):
    before = Store(server.folder).tasks.all()
    client = Client(server.url(), project=-1)
    reply = client.post("train", documents=[client.entry(n, DOCUMENT) | {"xmi": xmi} for n, xmi in enumerate(xmis)])
    assert (reply.status_code, Store(server.folder).tasks.all()) == (400, before)
    return reply.text


def xmi_with(elements="", members=""):
    xmi = Client("", 1).entry(0, DOCUMENT)["xmi"]
    return xmi.replace("<cas:View", f"{elements}<cas:View").replace('members="', f'members="{members} ')


def xmi_labelled(labels):
    spans = (f'<custom:Span xmi:id="{n + 100}" sofa="1" begin="0" end="4" label="{n}"/>' for n in labels)
    return xmi_with("".join(spans), " ".join(str(n + 100) for n in labels))


def test_a_body_larger_than_the_memory(capped, tmp_path):
    with (tmp_path / "sparse").open("w+b") as body:
        body.truncate(257 * MB)
        reply = requests.post(f"{capped.url()}/train", body)
    assert (reply.status_code, "over 256 MB; ask the admin to raise WELT_MAX_BODY_MB" in reply.text) == (413, True)


@pytest.mark.parametrize("depth", [32, 10**6])
def test_nested_xml(capped, depth):
    assert "nested over 32 deep" in refusal(capped, xmi_with("<a>" * depth + "</a>" * depth))


def test_more_tags_than_would_fit_in_the_memory(capped):
    assert "over 5,000,000 XML tags and attributes; split it" in refusal(capped, xmi_with("<a/>" * limits.XML_NODES))


def test_attributes_count_toward_node_limit(capped):
    element = "<a " + " ".join(f'{name}=""' for name in string.ascii_letters) + "/>"
    assert "over 5,000,000 XML tags and attributes" in refusal(capped, xmi_with(element * 100_000))


def test_predict_body_over_document_limit(capped, tmp_path):
    with (tmp_path / "sparse").open("w+b") as body:
        body.truncate(204 * MB)
        response = requests.post(f"{capped.url()}/predict", body)
    assert (response.status_code, "limit of 100 MB for one document; split" in response.text) == (413, True)


def test_text_over_length_limit(capped):
    xmi = xmi_with().replace(DOCUMENT.text, "a" * (limits.TEXT_CHARACTERS + 1))
    assert "4,000,001 characters, over the limit of 4,000,000; split" in refusal(capped, xmi)


def test_train_decodes_one_document_at_a_time(capped):
    """With an emoji, these 60 MB would take 240 MB as strings."""
    padded_xmi = xmi_with(f"<!--\N{GRINNING FACE}{' ' * MB}-->")
    assert "Document 60: The document is not well-formed" in refusal(capped, *[padded_xmi] * 60, "<")


def test_labels_in_a_document(capped):
    assert "'0' has over 20,000 different labels; choose" in refusal(capped, xmi_labelled(range(20_000)))


def test_labels_in_a_task(capped):
    xmis = (xmi_labelled(range(first, first + 12_500)) for first in range(0, 100_000, 12_500))
    assert "task would have over 100,000 different labels; choose" in refusal(capped, *xmis)


def test_tasks(capped):
    store = Store(capped.folder)
    with store.database.transaction():
        for project in range(limits.TASKS):
            store.tasks.register(TaskKey("team", project, "custom.Span", "label"), Shape())
    cause = refusal(capped, xmi_with())
    store.database.execute("DELETE FROM tasks")
    assert "limit of 10,000 tasks; `welt forget`" in cause


def test_a_zip_that_expands_past_the_memory(tmp_path):
    archive = tmp_path / "large.zip"
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as packed, packed.open("a.xmi", "w") as member:
        for _ in range(256):
            member.write(bytes(MB))
    cap = partial(resource.setrlimit, resource.RLIMIT_DATA, (SPARE, SPARE))
    result = subprocess.run([WELT, "inspect", archive], env=environment(), capture_output=True, preexec_fn=cap)
    advice = b"200 times its size plus 64 MB, which is the limit; if you trust it, unpack it first.\n"
    assert (result.returncode, result.stderr.endswith(advice)) == (1, True), result.stderr
