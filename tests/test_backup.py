"""`welt backup` and `welt restore`."""

import errno
import json
import random
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from threading import Event, Thread
from zipfile import ZipFile

import pytest

from recommender.day_one.point import TERMS, StartingPoint, StartingPoints
from recommender.operations.restore import finish_restore
from recommender.settings import load_settings
from recommender.store.store import Store
from recommender.store.tasks import ServingModel
from tests import toy
from tests.data_folder import contents, open_to_others, publish, run, teach, write


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "data")
    task = publish(store, teach(store, toy.corpus(3)))
    write(store.vocabulary_path(task.id), b"[]")
    StartingPoints(store).put(task.id, StartingPoint("terms", "a list"), {TERMS: b"[]"})
    write(store.cache_folder / "entry", b"vectors")
    write(store.folder / "welt.toml", b"port = 5001")
    run(store.folder, "token")
    return store


@pytest.fixture
def archive(store, tmp_path):
    run(store.folder, "backup", tmp_path / "backup.zip")
    return tmp_path / "backup.zip"


def repacked(archive, members, **manifest):
    """With other members; None drops one."""
    with ZipFile(archive) as packed:
        found = {name: packed.read(name) for name in packed.namelist()} | members
    listed = json.loads(found.pop("welt-backup.json"))
    with ZipFile(changed := archive.with_name("changed.zip"), "w") as packed:
        for name, content in (kept := {n: c for n, c in found.items() if c is not None}).items():
            packed.writestr(name, content)
        packed.writestr("welt-backup.json", json.dumps(listed | {"files": list(kept)} | manifest))
    return changed


def test_brings_everything_but_the_cache_to_a_new_private_folder(store, archive, tmp_path):
    run(tmp_path / "new", "restore", archive)
    assert contents(tmp_path / "new") == contents(store.folder)
    assert len(contents(store.folder)[1]) == 8
    assert not (tmp_path / "new/cache").exists()
    assert open_to_others(tmp_path / "new") + open_to_others(archive) == []


def test_asks_before_it_replaces_later_work(store, archive):
    before = contents(store.folder)
    publish(store, teach(store, toy.corpus(2), project=2))
    write(store.folder / "welt.toml", b"port = 5002")
    later = contents(store.folder)
    run(store.folder, "restore", archive, answer="n\n", code=1)
    assert contents(store.folder) == later
    run(store.folder, "restore", archive, "--data-only", answer="y\n")
    assert contents(store.folder) == (before[0], before[1] | {"welt.toml": b"port = 5002"})
    run(store.folder, "restore", archive, "--yes")
    assert contents(store.folder) == before


def test_replaces_a_damaged_database(store, archive):
    before = contents(store.folder)
    store.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    store.database.path.write_bytes(b"damaged" * 1000)
    assert "welt restore" in run(store.folder, "models", code=1).output
    run(store.folder, "restore", archive, "--yes")
    assert contents(store.folder) == before


def test_holds_the_files_that_its_database_names_while_models_are_replaced(store, tmp_path):
    done, (task,) = Event(), store.tasks.all()

    def learn():
        while not done.wait(0.002):
            publish(store, task)

    (learner := Thread(target=learn)).start()
    versions = set()
    try:
        for _ in range(8):
            run(store.folder, "backup", tmp_path / "backup.zip")
            run(tmp_path / "new", "restore", tmp_path / "backup.zip", "--yes")
            copy = Store(tmp_path / "new")
            restored = copy.tasks.get(task.id)
            assert copy.model_path(task.id, restored.model.version).exists()
            assert all(copy.tuned_encoder_path(task.id, n).exists() for n in (restored.model.tuned_by, restored.chosen))
            versions.add(restored.model.version)
    finally:
        done.set()
        learner.join()
    assert len(versions) > 1


@pytest.mark.parametrize(
    ("members", "manifest", "message"),
    [
        ({"../escaped": b""}, {}, "it holds '../escaped'"),
        ({"models/1/../../../escaped": b""}, {}, "it holds"),
        ({"secrets/other": b""}, {}, "it holds"),
        ({"welt.sqlite": None}, {}, "no database"),
        ({"welt.sqlite": b""}, {}, "no such table"),
        ({"welt.sqlite": b"text" * 1000}, {}, "not a database"),
        ({}, {"files": ["welt.sqlite", "models/1/absent"]}, "is damaged"),
        ({}, {"encoders": [{"directory": "/a", "prefix": "", "files": ["config.json", "../b.txt"]}]}, "encoder's"),
        ({}, {"format": 3}, "newer release"),
    ],
)
def test_an_unsound_backup_changes_nothing(store, archive, tmp_path, members, manifest, message):
    before = contents(store.folder)
    assert message in run(store.folder, "restore", repacked(archive, members, **manifest), "--yes", code=1).output
    assert contents(store.folder) == before
    assert not [*tmp_path.rglob("escaped"), *store.folder.glob("workbench/*")]


def test_a_mutated_backup_is_refused_or_restores_the_same(store, archive):
    before, sound, chooser, codes = contents(store.folder), archive.read_bytes(), random.Random(0), set()
    for _ in range(50):
        data = bytearray(sound)
        data[chooser.choice([chooser.randrange(400), -chooser.randrange(1, 800)])] = chooser.randrange(256)
        archive.write_bytes(data[: chooser.choice([None, None, None, chooser.randrange(len(data))])])
        codes.add(run(store.folder, "restore", archive, "--yes", code=None).exit_code)
        assert contents(store.folder) == before
    assert codes == {0, 1}


def test_an_interrupted_restore_is_finished_at_the_next_start(store, archive, tmp_path, monkeypatch):
    before, replace = contents(store.folder), Path.replace
    publish(store, teach(store, toy.corpus(2), project=2))

    def fail_on_the_database(path, target):
        if target == store.database.path:
            raise OSError(errno.EIO, "Input/output error")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_on_the_database)
        run(store.folder, "restore", archive, "--yes", code=1)
    assert "unfinished" in run(store.folder, "backup", tmp_path / "other.zip", code=1).output
    finish_restore(load_settings(data_dir=store.folder))
    assert contents(store.folder) == before


def test_a_full_disk_leaves_the_data_and_the_earlier_backup(store, archive, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    teach(store, toy.corpus(2), project=2)
    before = contents(store.folder), archive.read_bytes(), sorted(archive.parent.iterdir())
    monkeypatch.setattr("os.fsync", fail)
    for command in (["backup", archive], ["restore", archive, "--yes"]):
        assert "No space left on device; make room" in run(store.folder, *command, code=1).output
    assert (contents(store.folder), archive.read_bytes(), sorted(archive.parent.iterdir())) == before


def test_a_database_of_the_first_release_is_migrated(archive, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.sqlite")) as old:
        old.executescript((files("recommender.store") / "migrations/001_create.sql").read_text())
        old.executescript(
            "PRAGMA user_version = 1; INSERT INTO tasks (endpoint, project, layer, feature, owner, shape) "
            "VALUES ('team', 8, 'custom.Span', 'label', '', '{}')"
        )
    run(tmp_path / "new", "restore", repacked(archive, {"welt.sqlite": (tmp_path / "old.sqlite").read_bytes()}))
    assert [(task.key.project, task.pinned) for task in Store(tmp_path / "new").tasks.all()] == [(8, False)]


def test_backup_refuses_the_wrong_folders(store, tmp_path):
    assert "choose another place" in run(store.folder, "backup", store.folder / "backup.zip", code=1).output
    assert "holds no data" in run(tmp_path / "mistyped", "backup", tmp_path / "backup.zip", code=1).output


def corrupt_file(path):
    write(path, path.read_bytes().replace(b"encoder", b"Encoder").replace(b"head", b"Head").replace(b"[]", b"["))


@pytest.mark.parametrize("name", ["model-1.safetensors", "encoder-1.safetensors", "vocabulary.json", "start/*/*"])
def test_damaged_model_file_is_left_out_and_the_earlier_backup_is_kept_once(store, archive, tmp_path, name):
    sound_files, sound_archive = contents(store.folder)[1], archive.read_bytes()
    (path,) = store.folder.glob(f"models/1/{name}")
    corrupt_file(path)
    damaged_name = str(path.relative_to(store.folder))
    for _ in range(2):
        assert f"{damaged_name} is damaged" in run(store.folder, "backup", archive).stderr
    assert [kept.read_bytes() for kept in tmp_path.glob("backup-*.zip")] == [sound_archive]
    assert f"It lacks the file {damaged_name}" in run(tmp_path / "new", "restore", archive).output
    assert contents(tmp_path / "new")[1] == {key: data for key, data in sound_files.items() if key != damaged_name}


def test_damaged_document_blocks_no_backup(store, archive, tmp_path):
    sound_archive = archive.read_bytes()
    store.database.execute("UPDATE copies SET content = x'00' WHERE document = '1'")
    teach(store, toy.corpus(2, seed=1), project=2)
    assert "document '1' of team, project 1" in run(store.folder, "backup", archive).stderr
    assert [kept.read_bytes() for kept in tmp_path.glob("backup-*.zip")] == [sound_archive]
    run(tmp_path / "new", "restore", archive)
    restored = Store(tmp_path / "new")
    assert [list(restored.documents(task)) for task in restored.tasks.all()] == [["0", "2"], ["0", "1"]]


@pytest.mark.parametrize("user", ["task", "settings", "starting point"])
def test_local_encoder_is_backed_up_and_restored_where_it_is_missing(store, tiny_encoder, tmp_path, user):
    encoder, archive = shutil.copytree(tiny_encoder, tmp_path / "volume/my-bert"), tmp_path / "backup.zip"
    expected = {path.name: path.read_bytes() for path in encoder.iterdir()}
    write(encoder / "train.py", b"")
    if user == "task":
        store.tasks.publish(store.tasks.get(1), ServingModel(1, str(encoder), None, {}))
    elif user == "settings":
        write(store.folder / "welt.toml", f"[[tasks]]\nproject = 9\nencoder = '{encoder}'".encode())
    else:
        StartingPoints(store).put(1, StartingPoint("model", "a tagger", pretrained=str(encoder)), {})
    assert f"includes the encoder {encoder}" in run(store.folder, "backup", archive).output
    assert "encoder" not in run(store.folder, "restore", archive, "--yes").output.replace(str(tmp_path), "")

    shutil.rmtree(encoder.parent)
    assert f"the encoder {encoder} is damaged or missing" in run(store.folder, "backup", tmp_path / "b.zip").stderr
    run(tmp_path / "new", "restore", archive)
    assert {path.name: path.read_bytes() for path in encoder.iterdir()} == expected

    write(encoder / "model.safetensors", b"retrained")
    assert "model.safetensors differs" in run(tmp_path / "new", "restore", archive, "--yes").stderr
    assert (encoder / "model.safetensors").read_bytes() == b"retrained"


@pytest.mark.parametrize("exit_status", [0, 1])
def test_manuals_compose_backup_replaces_no_earlier_file(tmp_path, exit_status):
    manual = (Path(__file__).parents[1] / "docs/operations.md").read_text()
    (command,) = [block for block in re.findall(r"```sh\n(.*?)```", manual, re.DOTALL) if "welt backup /tmp" in block]
    write(tmp_path / "welt.zip", b"earlier")
    docker = f"docker() {{ printf new; return {exit_status}; }}\n"
    assert subprocess.run(["sh", "-c", docker + command], cwd=tmp_path).returncode == exit_status
    archives = sorted(tmp_path.glob("*.zip"))
    assert [path.read_bytes() for path in archives] == [b"new", b"earlier"][exit_status:]
    assert not [path for path in archives if open_to_others(path)]
