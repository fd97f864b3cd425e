"""Syncing in a running server: on a webhook, and before the nightly job."""

from datetime import datetime
from threading import Event

import pytest
import requests

from recommender.server.dispatcher import Dispatcher
from recommender.settings import Settings
from recommender.store.store import Store
from recommender.store.syncs import EVERY_PROJECT
from recommender.tasks import Shape, TaskKey
from tests import toy
from tests.client import SPAN, Client, wait_for
from tests.processes import Server
from tests.stand_in import PASSWORD, StandIn, send_webhook

SECRET = "s3cret"


@pytest.fixture(scope="module")
def inception(samples):
    with StandIn(samples) as running:
        yield running


@pytest.fixture(scope="module")
def server(inception, tiny_encoder, tmp_path_factory):
    settings = {"encoder": tiny_encoder, "webhook_secret": SECRET, "nightly_epochs": 1} | inception.settings
    with Server(tmp_path_factory.mktemp("synced"), **settings) as running:
        yield running


def curated_project(inception, server, number, count):
    project = inception.add_project(number)
    project.recommend(server.url())
    for document in toy.corpus(count):
        project.add(document).curate(document)
    return project


def settle(server):
    def is_idle():
        status = requests.get(f"{server.url()}/status", timeout=30).json()
        return status["sync"] and not status["sync"]["pending"] and not status["busy"]

    wait_for(is_idle)


def test_only_signed_webhooks_are_taken(inception, server):
    assert send_webhook(server.root, "wrong", 0).status_code == 403
    assert send_webhook(server.root, SECRET, "no number").status_code == 400
    assert requests.post(f"{server.root}/webhook", data=b" " * 2**21, timeout=30).status_code == 413
    assert not Store(server.folder).syncs.requested()
    for recorded in inception.webhooks:
        headers = {name: value for name, value in recorded.items() if name != "body"}
        assert requests.post(f"{server.root}/webhook", recorded["body"], headers=headers, timeout=30).status_code == 204
    settle(server)
    assert "/projects/0/export.zip" in inception.asked


def test_a_webhook_is_answered_at_once_and_outlives_a_restart(inception, server, project):
    curated_project(inception, server, project, 3)
    asked, release = Event(), Event()

    def hang(_):
        asked.set()
        release.wait(120)

    inception.intercept = hang
    assert send_webhook(server.root, SECRET, project).status_code == 204
    assert asked.wait(60)
    server.stop()
    release.set()
    server.start()
    settle(server)
    assert Client(server.url(), project).status()["documents"] == 3


def test_a_term_rejected_in_three_unread_places_stops_appearing(inception, server, project):
    remote, client = curated_project(inception, server, project, 12), Client(server.url(), project)
    remote.add(taught := toy.document("Here zinc causes rash.", [("zinc", "Drug"), ("rash", "Disease")])).curate(taught)
    text = "Here zinc treats fever."

    def suggested():
        send_webhook(server.root, SECRET, project)
        settle(server)
        return {text[s.annotation.begin : s.annotation.end] for s in client.predict(toy.document(text))}

    assert {"zinc", "fever"} <= suggested()
    for number in range(4):
        unread = toy.document(f"Ward {number} has a zinc roof.", [("zinc", "Drug")])
        remote.add(unread).judge("anna", "REJECTED", unread.spans[0])
    assert {"zinc", "fever"} & suggested() == {"fever"}
    assert client.status()["acceptance"] == {"Drug": {"accepted": 0, "rejected": 4, "rate": 0}}


def test_retrain_syncs_first_and_goes_on_if_that_fails(inception, server, project):
    curated_project(inception, server, project, 2)
    inception.intercept = lambda path: inception.internal_error() if f"{project}/documents/1/" in path else None
    result = server.welt("retrain", "--no-wait")
    assert result.returncode == 0 and "answered 500" in result.stderr
    status = Client(server.url(), project).status()
    assert status["documents"] == 1 and status["nightly"]
    assert not any(private in server.log.read_text() for private in (PASSWORD, SECRET, "aspirin"))


def test_the_scheduled_job_waits_for_its_sync_without_blocking(tmp_path):
    store = Store(tmp_path)
    store.tasks.request_update(store.tasks.register(TaskKey("team", 1, SPAN, "label"), Shape()).id)
    dispatcher = Dispatcher(store, Settings(data_dir=tmp_path), "unused")
    dispatcher._due = datetime.now()
    dispatcher.tick()
    assert store.syncs.is_requested(EVERY_PROJECT) and not store.runs.all_open()
    store.syncs.settle(store.syncs.requested())
    dispatcher.tick()
    assert len(store.runs.all_open()) == 1
