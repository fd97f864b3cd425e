"""Credentials, metrics and the log, and a real server through a backup, an erasure and a restore."""

import logging
import os
import socket
from hashlib import sha1

import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from recommender.logs import PrivateFormatter
from recommender.operations.scratch import remove_leftovers, workbench
from recommender.predictor import Predictor
from recommender.settings import Settings
from recommender.store.secrets import note_configured
from recommender.store.store import ServerMarker, Store
from tests import toy
from tests.client import Client, wait_for
from tests.data_folder import (
    PRIVATE,
    SENDER,
    WORD,
    files_holding,
    http_client,
    open_to_others,
    publish,
    run,
    teach,
    train_body,
    write,
)
from tests.processes import Server
from trainer.quick.learner import Learner


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def status_with(client, which, token):
    match which:
        case "url":
            return client.get(f"/{token}/team/status").status_code
        case "worker":
            return client.post("/worker/runs/1/attempts", headers=bearer(token)).status_code
        case "metrics":
            return client.get("/metrics", headers=bearer(token)).status_code
    return client.post("/webhook", headers={"X-AERO-Signature": sha1(token.encode()).hexdigest()}).status_code


@pytest.mark.parametrize(
    ("which", "let_in", "refused"),
    [("url", 200, 403), ("worker", 409, 401), ("metrics", 200, 401), ("webhook", 409, 403)],
)
def test_a_rotated_credential_takes_the_old_ones_place_at_once(tmp_path, which, let_in, refused):
    client, old = http_client(tmp_path)[0], run(tmp_path, "token", which).stdout.strip()
    assert status_with(client, which, old) == let_in
    new = run(tmp_path, "token", which, "--rotate").stdout.strip()
    others = {run(tmp_path, "token", name).stdout.strip() for name in {"url", "admin", "worker", "metrics"} - {which}}
    assert {status_with(client, which, token) for token in (old, *others)} == {refused}
    assert status_with(client, which, new) == let_in


def test_a_credential_from_the_settings_is_not_rotated(tmp_path):
    write(tmp_path / "welt.toml", b"admin_token = 'mine'")
    assert run(tmp_path, "token", "admin").stdout == "mine\n"
    assert "WELT_ADMIN_TOKEN" in run(tmp_path, "token", "admin", "--rotate", code=1).output

    marker = ServerMarker(tmp_path)
    assert marker.claim("http://127.0.0.1:5000")
    note_configured(Settings(data_dir=tmp_path, token="only-the-server-knows"))
    for options in ([], ["--rotate"]):
        assert "WELT_TOKEN" in run(tmp_path, "token", *options, code=1).output


@pytest.mark.parametrize("options", [[], ["--rotate"]])
def test_no_credential_is_made_up_for_a_mistyped_folder(tmp_path, options):
    assert "holds no data" in run(tmp_path / "typo", "token", "admin", *options, code=1).output
    assert not (tmp_path / "typo").exists()


def test_printed_addresses_have_the_running_servers_port(tmp_path):
    marker = ServerMarker(Store(tmp_path).folder)
    assert marker.claim("http://127.0.0.1:5600")
    for command in (["sync", "--show-webhook"], ["token", "--rotate"], ["starter", "--out", tmp_path / "a.zip"]):
        assert "http://127.0.0.1:5600" in run(tmp_path, *command).output


def test_metrics_count_requests_and_tasks_and_name_nobody(tmp_path):
    client, store = http_client(tmp_path, token="sesame", metrics_token="key")

    def scrape():
        text = client.get("/metrics", headers=bearer("key")).text
        assert not [word for word in ("sesame", "anna", WORD, "Drug", "custom") if word in text]
        return {(s.name, *s.labels.values()): s.value for f in text_string_to_metric_families(text) for s in f.samples}

    before = scrape()
    client.post("/sesame/personal/train", json=train_body([PRIVATE]))
    client.post("/wrong/team/train")
    client.get(f"/{WORD}")
    publish(store, teach(store, toy.corpus(2)))
    change = {name: value - before.get(name, 0) for name, value in scrape().items()}
    expected = {
        ("welt_requests_total", "inception.train", "204"): 1,
        ("welt_requests_total", "inception.train", "403"): 1,
        ("welt_requests_total", "unknown", "404"): 1,
        ("welt_request_seconds_count", "inception.train"): 2,
        ("welt_tasks",): 2,
        ("welt_tasks_serving",): 1,
        ("welt_tasks_learning",): 1,
        ("welt_documents",): 3,
        ("welt_nightly_runs", "promoted"): 1,
    }
    assert {name: change[name] for name in expected} == expected


def last_logged(caplog):
    return PrivateFormatter().format(logging.makeLogRecord(vars(caplog.records[-1]) | {"exc_text": None}))


def test_an_unforeseen_error_is_logged_without_the_text_or_the_token(tmp_path, monkeypatch, caplog):
    def fail(_, task, document, **options):
        try:
            return {}[document.text]
        except KeyError as error:
            raise ValueError(document.text) from error

    monkeypatch.setattr(Predictor, "suggest", fail)
    client = http_client(tmp_path, token="sesame")[0]
    assert client.post("/sesame/team/predict", json=SENDER.body(document=SENDER.entry(0, PRIVATE))).status_code == 500
    logged = last_logged(caplog)
    assert all(part in logged for part in ("inception.predict", "KeyError", "ValueError", "in fail"))
    assert WORD not in logged and "sesame" not in logged


def test_an_unforeseen_error_in_the_learner_quotes_no_text(tmp_path, tiny_encoder, monkeypatch, caplog):
    monkeypatch.setattr("trainer.quick.learner.fit", lambda lesson, **_: {}[lesson.units[0].document.text])
    task = teach(store := Store(tmp_path), [PRIVATE])
    Learner(store, Settings(data_dir=tmp_path, encoder=str(tiny_encoder))).catch_up()
    logged = last_logged(caplog)
    assert "learning failed. KeyError" in logged and WORD not in logged
    assert store.tasks.get(task.id).error == "Learning failed: see the log."


def test_what_killed_writers_left_is_removed_and_work_in_progress_is_not(tmp_path):
    left = [
        "models/1/.unfinished-a",
        "models/1/start/b/.unfinished-b",
        "secrets/.unfinished-c",
        "workbench/welt.sqlite",
        "workbench/welt-scratch-0/welt.sqlite",
    ]
    for name in [*left, "models/1/model-1.safetensors"]:
        write(tmp_path / name, b"left")
        os.utime(tmp_path / name, (0, 0))
    write(tmp_path / "models/1/.unfinished-now", b"left")
    remove_leftovers(tmp_path)
    with workbench(tmp_path) as bench:
        write(bench / "in-use", b"left")
        remove_leftovers(tmp_path)
        kept = files_holding(tmp_path, "left")
    assert kept == {
        "models/1/model-1.safetensors",
        "models/1/.unfinished-now",
        str(bench.relative_to(tmp_path) / "in-use"),
    }


def test_a_server_goes_on_through_a_backup_an_erasure_and_a_restore(tiny_encoder, tmp_path):
    server, archive = Server(tmp_path, token="", cache_mb=1), tmp_path / "backup.zip"
    write(server.folder / "welt.toml", f"[[tasks]]\nproject = 1\nencoder = '{tiny_encoder}'".encode())

    def suggests_the_word():
        client.settle()
        question = toy.document(f"Here {WORD} treats rash.")
        suggested = client.post("predict", document=client.entry(0, question))
        assert suggested.status_code == 200
        return client.status()["labels"].get("Secret", 0), "Secret" in suggested.text

    write(left_over := server.folder / "cache/00", bytes(2 * 2**20))
    with server:
        wait_for(lambda: not left_over.exists())  # The cache is over its limit.
        assert (server.folder / "secrets/admin_token").exists()  # The disk may be full by the first sign-in.
        token = run(server.folder, "token").stdout.strip()
        client = Client(f"{server.root}/{token}/team", 1)
        client.train([toy.document(PRIVATE.text, [(WORD, "Secret"), ("fever", "Disease")]), *toy.corpus(4)])
        assert suggests_the_word() == (1, True)
        run(server.folder, "backup", archive)
        write(server.folder / "welt.toml", b"The learners that start later must not read this.")

        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("WELT_CONFIG", os.devnull)
            run(server.folder, "forget", "--project", 1, "--document", 0, "--yes")
            client.settle()
            assert client.status()["labels"] == {"Drug": 12, "Disease": 12}
            assert files_holding(server.folder, WORD) == set()
            client.train(toy.corpus(6, seed=1), wait=False)
            run(server.folder, "restore", archive, "--yes")
        assert suggests_the_word() == (0, False)  # The later work is undone, and the erasure is not.
        assert client.status()["labels"] == {"Drug": 12, "Disease": 12}

        rotated = run(server.folder, "token", "--rotate")
        assert f"{server.root}/{rotated.stdout.strip()}/team" in rotated.stderr
        assert requests.get(client.url).status_code == 403
        with socket.create_connection(("127.0.0.1", server.settings["port"])) as connection:
            connection.sendall(f"POST /{token}/team/{WORD}\r\n\r\n".encode())
            assert b"400" in connection.recv(100)
        children = psutil.Process(server.process.pid).children(recursive=True)
    assert (server.process.returncode, [child for child in children if child.is_running()]) == (0, [])
    log = server.log.read_text().partition("/personal instead")[2]
    assert "Invalid request" in log and log.endswith("The server has stopped.\n")
    assert not [word for word in (token, WORD, "Traceback", "ERROR") if word in log], log
    assert open_to_others(server.folder) == []
    assert Store(server.folder).copies.count_documents(1) == 4
