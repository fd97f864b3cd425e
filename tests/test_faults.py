"""A full disk, an unreachable hub and damaged files each give a clear message, and nothing more is lost."""

import random
import shutil
import sqlite3
from contextlib import closing

import httpx2
import huggingface_hub
import pytest
import torch
from huggingface_hub.utils._http import default_client_factory
from msgspec.structs import replace

from recommender.errors import WeltError
from recommender.model.encoder.pretrained import Encoder
from recommender.model.encoder.tuned import tuned_to_bytes
from recommender.model.model import Model
from recommender.model.weights import DamagedWeightsError, read_weights, weights_to_bytes
from recommender.server.dispatcher import Dispatcher
from recommender.settings import Settings
from recommender.store.cache import BlobCache
from recommender.store.store import Store
from tests import toy
from tests.data_folder import PRIVATE, SENDER, contents, http_client, publish, run, teach, train_body, write
from trainer.quick.learner import Learner

MB = 2**20
QUESTION = SENDER.body(document=SENDER.entry(9, replace(PRIVATE, spans=())))


def garble(path, start, stop):
    with path.open("r+b") as file:
        file.seek(int(start * (size := path.stat().st_size)))
        file.write(random.Random(0).randbytes(int((stop - start) * size)))


def suggestions(client):
    reply = client.post("/sesame/team/predict", json=QUESTION)
    assert reply.status_code == 200, reply.text
    return reply.json["document"].count('inception_internal_predicted="true"')


def choose_version(store, task, encoder, weights):
    (nightly,) = store.tasks.request_update(task.id) or store.runs.request(lambda _: True)
    store.runs.claim(nightly.id, 0, str(encoder))
    store.tasks.choose(task.id, nightly.id)
    write(path := store.tuned_encoder_path(task.id, nightly.id), weights)
    return path


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Of 20 MB, for what is under `tmp_path`. Returns a function for its free bytes."""

    def free():
        return 20 * MB - sum(path.stat().st_size for path in tmp_path.rglob("*"))

    monkeypatch.setattr("recommender.store.disk.disk_usage", lambda _: (20 * MB, None, free()))
    return free


def test_the_cache_leaves_room_and_gives_its_own_back(tmp_path, disk, caplog):
    cache = BlobCache(tmp_path / "cache", megabytes=4096)
    for key in range(250):
        cache.put({bytes([key]): bytes(100_000)})
    assert 1.9 * MB < disk() < 4.5 * MB and cache.get(bytes([249]))
    write(tmp_path / "other", bytes(10 * MB))
    cache.make_room()
    assert disk() > 2 * MB and caplog.text.count("nearly full") == 1


def test_the_cache_works_on_a_disk_of_unknown_size_and_deletes_only_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("recommender.store.disk.disk_usage", lambda _: (0, 0, 0))
    for name in ("lost+found/1", "mine.txt", "encodings.sqlite"):
        write(tmp_path / name, bytes(MB))
    (cache := BlobCache(tmp_path, megabytes=1)).put({b"a": b"vectors"})
    assert cache.get(b"a") == b"vectors"
    assert {path.name for path in tmp_path.iterdir()} == {"lost+found", "mine.txt", "61"}


def test_a_disk_that_is_nearly_full_is_shown_and_holds_nightly_jobs_back(tmp_path, disk, monkeypatch):
    client, store = http_client(tmp_path, token="sesame", admin_token="admin")
    task, started = publish(store, teach(store, [PRIVATE])), []
    monkeypatch.setattr("recommender.server.dispatcher.start_child", lambda *job, **_: started.append(job))
    dispatcher = Dispatcher(store, Settings(data_dir=tmp_path), "")
    store.runs.request(lambda _: True, force=True)
    client.post("/dashboard/sign-in", data={"token": "admin"})

    def warnings():
        dispatcher.tick()
        pages = "/sesame/team/status", "/dashboard/", f"/dashboard/tasks/{task.id}"
        return ["nearly full" in client.get(page).text for page in pages]

    write(tmp_path / "other", bytes(disk() - MB // 2))
    assert (warnings(), started) == ([True] * 3, []) and "nearly full" in store.runs.latest(task.id).detail
    (tmp_path / "other").unlink()
    dispatcher.tick()
    assert (client.get("/sesame/team/status").json["disk"], len(started)) == (None, 1)


def test_a_full_disk_refuses_new_work_and_keeps_the_old(tmp_path, caplog):
    client, store = http_client(tmp_path, token="sesame")
    assert client.post("/sesame/team/train", json=train_body([PRIVATE])).status_code == 204
    before, more = contents(tmp_path), train_body(toy.corpus(40))
    store.database.execute("PRAGMA max_page_count = 1")
    reply = client.post("/sesame/team/train", json=more)
    assert (reply.status_code, "check its disk" in reply.text) == (507, True)
    assert "disk is full" in caplog.text and "Traceback" not in caplog.text
    assert contents(tmp_path) == before
    store.database.execute("PRAGMA max_page_count = 100000")
    assert client.post("/sesame/team/train", json=more).status_code == 204


@pytest.fixture
def unreachable_hub(monkeypatch):
    def refuse(request):
        raise httpx2.ConnectError("Name or service not known", request=request)

    monkeypatch.setattr("time.sleep", lambda _: None)
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=httpx2.MockTransport(refuse)))
    yield
    huggingface_hub.set_client_factory(default_client_factory)


def test_an_unreachable_hub_is_explained_and_loses_nothing(tmp_path, tiny_encoder, unreachable_hub):
    client, store = http_client(tmp_path, token="sesame")
    task = teach(store, [PRIVATE])
    Learner(store, Settings(data_dir=tmp_path, encoder="example/never-downloaded")).catch_up()
    assert "connection to the hub" in client.get("/sesame/team/status").json["tasks"][0]["silent"]
    assert suggestions(client) == 0
    store.tasks.request_update(task.id)
    Learner(store, Settings(data_dir=tmp_path, encoder=str(tiny_encoder))).catch_up()
    assert suggestions(client) == 2


def test_no_changed_byte_passes_for_other_weights(tmp_path):
    tensors, path = {"a": torch.arange(6.0).view(2, 3), "b": torch.tensor(1), "c": torch.ones(0)}, tmp_path / "file"
    whole, refused = weights_to_bytes(tensors, card={"cut": 0.33}), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            found, notes = read_weights(path)
        except DamagedWeightsError:
            refused += 1
        else:
            assert notes["card"] == '{"cut":0.33}' and all(torch.equal(found[n], t) for n, t in tensors.items())
    assert refused > 0.9 * len(whole)


@pytest.mark.parametrize("victim", ["head", "encoder", "cache", "vocabulary"])
def test_garbage_in_a_file_is_never_served_and_mends_itself(tmp_path, tiny_encoder, victim, caplog):
    client, store = http_client(tmp_path, token="sesame")
    task, learner = teach(store, [PRIVATE]), Learner(store, Settings(data_dir=tmp_path, encoder=str(tiny_encoder)))
    tuned = choose_version(store, task, tiny_encoder, tuned_to_bytes(Encoder(str(tiny_encoder)), None))
    learner.catch_up()
    if victim == "vocabulary":
        write(store.vocabulary_path(task.id), b"damaged")
    files = {"head": [store.model_path(task.id, 1)], "encoder": [tuned], "cache": store.cache_folder.iterdir()}
    for path in files.get(victim, ()):
        garble(path, 0.5, 0.9)
    if victim == "head":
        learner = Learner(store, Settings(data_dir=tmp_path, encoder=str(tiny_encoder)))
    if victim in ("head", "encoder"):
        assert client.post("/sesame/team/predict", json=QUESTION).status_code == 503
        assert learner.catch_up() and "is damaged" in caplog.text
    assert suggestions(client) == 2
    assert (store.tasks.get(task.id).model.tuned_by is None) == (victim == "encoder")
    assert ("run `welt vocabulary` again" in caplog.text) == (victim == "vocabulary")


def test_a_learner_that_meets_a_damaged_version_falls_back_on_the_pretrained_one(tmp_path, tiny_encoder, caplog):
    client, store = http_client(tmp_path, token="sesame")
    choose_version(store, task := teach(store, [PRIVATE]), tiny_encoder, b"damaged")
    Learner(store, Settings(data_dir=tmp_path, encoder=str(tiny_encoder))).catch_up()
    assert suggestions(client) == 2
    assert (store.tasks.get(task.id).error, store.tasks.get(task.id).model.labels) == (None, {"Drug": 1, "Disease": 1})
    assert "The pretrained encoder takes its place" in caplog.text


@pytest.mark.parametrize(("fault", "advice"), [("unopenable", "its owner"), ("another base", "rollback 0")])
def test_a_sound_version_that_does_not_load_is_kept(tmp_path, tiny_encoder, monkeypatch, fault, advice):
    def refuse(*_):
        raise FileNotFoundError("What safetensors says when it lacks a permission or a file descriptor.")

    task, weights = teach(store := Store(tmp_path), [PRIVATE]), Encoder(str(tiny_encoder)).tuned_weights()
    tuned = choose_version(store, task, tiny_encoder, weights_to_bytes({n: w[:1] for n, w in weights.items()}))
    if fault == "unopenable":
        monkeypatch.setattr("recommender.model.weights.safe_open", refuse)
    Learner(store, Settings(data_dir=tmp_path, encoder=str(tiny_encoder))).catch_up()
    assert advice in store.tasks.get(task.id).error and tuned.exists()


def test_a_head_without_numbers_is_not_written(tmp_path, tiny_encoder):
    task = teach(store := Store(tmp_path), [PRIVATE])
    Learner(store, Settings(data_dir=tmp_path, encoder=str(tiny_encoder))).catch_up()
    model = Model.load(store.model_path(task.id, 1))
    model.head.classes.bias.data = torch.full_like(model.head.classes.bias, torch.nan)
    with pytest.raises(WeltError, match="no numbers"):
        model.to_bytes()


def test_a_damaged_document_is_left_out_until_it_is_sent_again(tmp_path, caplog):
    client, store = http_client(tmp_path / "data", token="sesame")
    body = train_body(toy.corpus(3))
    client.post("/sesame/team/train", json=body)
    whole = store.documents(task := store.tasks.get(1))
    ((content,),) = store.database.execute("SELECT content FROM copies WHERE document = '1'")
    store.database.execute("UPDATE copies SET content = ? WHERE document = '1'", content[:40] + b"?" + content[41:])
    assert "document '1' of team" in run(store.folder, "backup", tmp_path / "a.zip").stderr
    assert "document '1' is damaged" in caplog.text
    assert client.post("/sesame/team/train", json=body).status_code == 204
    assert store.documents(task) == whole
    assert run(store.folder, "backup", tmp_path / "a.zip").stderr == ""
    store.database.execute("UPDATE copies SET content = x'00' WHERE document = '1'")
    assert list(store.documents(task)) == ["0", "2"]


@pytest.mark.parametrize("damage", ["emptied", "deleted", "header", "pages"])
def test_a_damaged_database_is_named_and_replaces_no_backup(tmp_path, damage):
    store, archive = Store(tmp_path / "old"), tmp_path / "backup.zip"
    publish(store, teach(store, toy.corpus(30)))
    shutil.copytree(store.folder / "models", (folder := tmp_path / "data") / "models")
    with closing(sqlite3.connect(database := folder / "welt.sqlite")) as copy:
        store.database.connection.backup(copy)
    run(store.folder, "token")
    run(store.folder, "backup", archive)
    good = archive.read_bytes()
    {
        "emptied": lambda: database.write_bytes(b""),
        "deleted": database.unlink,
        "header": lambda: garble(database, 0, 0.01),
        "pages": lambda: garble(database, 0.04, 0.6),
    }[damage]()
    assert "welt restore" in run(folder, "models", code=1).output
    run(folder, "backup", archive, code=1)
    assert archive.read_bytes() == good
    run(folder, "restore", archive, "--yes")
    assert contents(folder) == contents(store.folder)


@pytest.mark.parametrize("content", [b"", "token".encode("utf-16")])
def test_a_damaged_credential_is_named_and_not_replaced_unasked(tmp_path, content, caplog):
    client, token = http_client(tmp_path)[0], "sesame"
    write(tmp_path / "secrets/token", content)
    assert client.get(f"/{token}/team/status").status_code == 503 and "secrets/token is damaged" in caplog.text
    for command in (["token"], ["backup", tmp_path.with_suffix(".zip")]):
        assert "secrets/token is damaged" in run(tmp_path, *command, code=1).output
    (tmp_path / "secrets/token").unlink()
    token = run(tmp_path, "token").stdout.strip()
    assert client.get(f"/{token}/team/status").status_code == 200
