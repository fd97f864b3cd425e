"""Stalled clients, the request queue and the memory budget."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier, Event
from types import SimpleNamespace

import pytest
import requests
from werkzeug.exceptions import ServiceUnavailable

from recommender import limits
from recommender.documents import Document
from recommender.model.suggesting import Prediction
from recommender.server.admission import MemoryBudget
from recommender.server.http_worker import ClientSocket
from tests import toy
from tests.client import Client
from tests.data_folder import http_client, train_body

(DOCUMENT,) = toy.corpus(1)
SENDER = Client("", project=1)


@pytest.mark.parametrize("stage", ["headers", "body"])
def test_stalled_uploads_do_not_block_other_requests(server, project, stage):
    head = f"POST /{server.settings['token']}/team/train HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n"
    with ExitStack() as stack:
        stalled = [
            stack.enter_context(socket.create_connection(("127.0.0.1", server.settings["port"]))) for _ in range(16)
        ]
        for connection in stalled:
            connection.sendall((head if stage == "headers" else head + "\r\n{").encode())
        assert requests.get(f"{server.root}/healthz", timeout=60).text == "ok"
        assert Client(server.url(), project).predict(DOCUMENT) == []
        for connection in stalled:  # None had to time out first.
            with pytest.raises(BlockingIOError):
                connection.recv(1, socket.MSG_DONTWAIT)


def test_stalled_upload_gets_408_that_names_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr("recommender.limits.SOCKET_TIMEOUT_SECONDS", 0.01)
    accepted, peer = socket.socketpair()
    with peer, ClientSocket(fileno=accepted.detach()) as connection:
        connection.begin_request()
        peer.sendall(b"{")
        overrides = {"wsgi.input": SimpleNamespace(read=connection.recv), "CONTENT_LENGTH": "9999"}
        response = http_client(tmp_path, token="t")[0].post("/t/team/train", environ_overrides=overrides)
    assert (response.status_code, "stalled for 0.01 s" in response.text) == (408, True)


@pytest.mark.parametrize("queued_seconds", [0, 21])
def test_predict_deadline_includes_time_in_queue(tmp_path, monkeypatch, queued_seconds):
    deadline_checks = []

    def suggest(_predictor, _task, _document, *, tagset, out_of_time):
        deadline_checks.append(out_of_time())
        return Prediction([], complete=True)

    monkeypatch.setattr("recommender.predictor.Predictor.suggest", suggest)
    (client, _), (accepted, peer) = http_client(tmp_path, token="t"), socket.socketpair()
    with peer, ClientSocket(fileno=accepted.detach()) as connection:
        connection.begin_request()
        connection.enqueued_at -= queued_seconds
        body = SENDER.body(document=SENDER.entry(0, DOCUMENT))
        client.post("/t/team/predict", json=body, environ_base={"gunicorn.socket": connection})
    assert deadline_checks == [bool(queued_seconds)]


def test_budget_admits_one_largest_request_and_one_small_beside_it():
    budget, now = MemoryBudget(), time.monotonic()
    with budget.reserve(10 * limits.REQUEST_MEMORY_BYTES, now):
        with pytest.raises(ServiceUnavailable, match="2,048 MB"), budget.reserve(limits.REQUEST_MEMORY_BYTES // 2, now):
            pass
        with budget.reserve(1, now), pytest.raises(ServiceUnavailable), budget.reserve(1, now):
            pass


def test_ninth_request_waits_for_admission_and_status_does_not(tmp_path, monkeypatch):
    all_admitted, may_finish = Barrier(9), Event()
    monkeypatch.setattr(
        "recommender.server.intake.Intake.train", lambda *_: (all_admitted.wait(60), may_finish.wait(60))
    )
    application, body = http_client(tmp_path, token="t")[0].application, train_body([DOCUMENT])

    def post_train():
        return application.test_client().post("/t/team/train", json=body).status_code

    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(post_train) for _ in range(8)]
        all_admitted.wait(60)
        monkeypatch.setattr("recommender.server.inception_routes._TRAIN_QUEUE_SECONDS", 0)
        statuses = post_train(), application.test_client().get("/t/team/status").status_code
        may_finish.set()
    assert (statuses, [future.result() for future in futures]) == ((503, 200), [204] * 8)


@pytest.mark.parametrize(("limit", "value"), [("TEXT_TOKENS", 300), ("TRAIN_TOKENS", 1000)])
def test_untokenized_text_over_token_limit_is_refused(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(f"recommender.limits.{limit}", value)
    client, store = http_client(tmp_path, token="t")
    response = client.post("/t/team/train", json=train_body([Document("!" * 400, (), ())] * 3))
    assert (response.status_code, f"limit of {value:,} tokens" in response.text) == (400, True)
    assert store.tasks.all() == []
