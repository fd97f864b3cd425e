"""Texts that INCEpTION stops sending expire, and annotations never do."""

import time

import pytest
from msgspec.structs import replace

from recommender.operations.retention import RETENTION_DAYS, remove_expired_data
from recommender.store.cache import BlobCache
from tests import toy
from tests.client import wait_for
from tests.data_folder import PRIVATE, SENDER, WORD, files_holding, http_client, teach

DOCUMENTS = toy.corpus(3)


@pytest.fixture
def advance_days(monkeypatch):
    def advance(days):
        read_clock = time.time
        monkeypatch.setattr("time.time", lambda: read_clock() + days * 24 * 3600)

    return advance


def test_text_expires_unless_inception_sends_it_again(tmp_path, advance_days):
    client, store = http_client(tmp_path, token="sesame")
    task = teach(store, DOCUMENTS[:2])
    BlobCache(store.cache_folder, megabytes=1).put({b"key": WORD.encode()})

    def send_predict(document_id, document):
        start, entry = time.time(), SENDER.entry(document_id, replace(document, spans=(), relations=()))
        assert client.post("/sesame/team/predict", json=SENDER.body(document=entry)).status_code == 200
        query = "SELECT 1 FROM sightings WHERE document = ? AND last_seen >= ?"
        wait_for(lambda: store.database.execute(query, str(document_id), start), 20)

    send_predict(8, PRIVATE)
    send_predict(9, DOCUMENTS[2])
    advance_days(RETENTION_DAYS - 1)
    send_predict(9, DOCUMENTS[2])
    remove_expired_data(store)
    assert store.sightings.names(task.id).keys() == {"8", "9"}
    advance_days(2)
    remove_expired_data(store)
    assert store.sightings.names(task.id).keys() == {"9"}
    assert files_holding(tmp_path, WORD) == set()
    assert [copy.content for copy in store.copies.read(task.id)] == DOCUMENTS[:2]


@pytest.mark.parametrize(("error", "expected"), [(None, {"8"}), ("INCEpTION cannot be reached.", set())])
def test_texts_of_a_project_expire_only_if_no_sync_confirms_them(tmp_path, advance_days, error, expected):
    task = teach(store := http_client(tmp_path)[1], DOCUMENTS)
    store.sightings.note(task.id, "8", "letter.txt", PRIVATE)
    advance_days(RETENTION_DAYS + 1)
    store.syncs.record("", {1: error}, forget_others=False)
    remove_expired_data(store)
    assert store.sightings.names(task.id).keys() == expected
