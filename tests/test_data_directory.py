"""We delete only what we created, and start no store in a foreign or mistyped directory."""

import shutil
from unittest.mock import Mock

import pytest

from recommender.formats import write_jsonl
from recommender.operations.scratch import empty_scratch, remove_leftovers
from recommender.store.cache import BlobCache
from recommender.store.store import Store
from tests import toy
from tests.data_folder import publish, run, teach, write

FOREIGN_FILES = [
    "models/my-bert/model.safetensors",
    "models/1/model.safetensors",
    "models/2024/notes.txt",
    "scratch/notes.txt",
    "workbench/notes.txt",
    "cache/notes.txt",
    "cache/2024/notes.txt",
]
NEW_TASK = ["--project", 1, "--layer", "custom.Span", "--feature", "label"]
COMMANDS_THAT_ADD = [["import", "corpus.jsonl", *NEW_TASK], ["start-from", "--terms", "terms.tsv", *NEW_TASK]]
COMMANDS_THAT_NEED_A_STORE = [
    ["import", "--remove", "corpus.jsonl"],
    ["start-from", "--remove"],
    ["export", "--out", "out.jsonl"],
    ["predict", "corpus.jsonl", "--out", "out.jsonl"],
    ["vocabulary", "terms.tsv"],
    ["models"],
    ["next"],
    ["review"],
    ["retrain"],
    ["token"],
    ["backup", "out.zip"],
    ["forget", "--project", 1, "--yes"],
]
COMMANDS_THAT_GENERATE_CREDENTIALS = [["starter", "--out", "out.zip"], ["sync", "--show-webhook"], ["url"]]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "corpus.jsonl", [("0", toy.corpus(1)[0])])
    write(tmp_path / "terms.tsv", b"aspirin\tDrug\n")


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "data")
    publish(store, teach(store, toy.corpus(2)))
    run(store.folder, "backup", "backup.zip")
    return store


def write_foreign_files(directory):
    for name in FOREIGN_FILES:
        write(directory / name, b"not ours")


def list_foreign_files(directory):
    return [name for name in FOREIGN_FILES if (directory / name).exists()]


@pytest.mark.parametrize("command", [["serve"], ["restore", "backup.zip", "--yes"], *COMMANDS_THAT_ADD])
def test_foreign_directory_is_refused_and_left_unchanged(store, tmp_path, monkeypatch, command):
    monkeypatch.setattr("recommender.server.run._Gunicorn", None)  # Without the refusal, it would serve for ever.
    write_foreign_files(directory := tmp_path / "project")
    expected = sorted(directory.rglob("*"))
    assert "is not a data directory" in run(directory, *command, code=1).output
    assert sorted(directory.rglob("*")) == expected


@pytest.mark.parametrize(
    "command",
    [
        ["restore", "backup.zip", "--yes"],
        ["forget", "--project", 1, "--yes"],
        ["forget", "--project", 1, "--document", 0, "--yes"],
        ["backup", "backup.zip"],
    ],
)
def test_commands_keep_foreign_files_in_a_data_directory(store, command):
    write_foreign_files(store.folder)
    run(store.folder, *command)
    assert list_foreign_files(store.folder) == FOREIGN_FILES


def test_server_maintenance_keeps_foreign_files_and_removes_its_own(store):
    write_foreign_files(store.folder)
    write(temporary_file := empty_scratch(store.folder) / "text", b"ours")
    assert not [*empty_scratch(store.folder).iterdir()] and not temporary_file.exists()
    remove_leftovers(store.folder)
    BlobCache(store.cache_folder, megabytes=0).make_room()
    store.prune_models(1, [], versions=1)
    assert list_foreign_files(store.folder) == FOREIGN_FILES


def test_foreign_directory_named_like_a_pending_restore_is_kept(store):
    write(notes := store.folder / "restoring/notes.txt", b"not ours")
    run(store.folder, "backup", "backup.zip")
    assert "move them first" in run(store.folder, "restore", "backup.zip", "--yes", code=1).output
    assert notes.exists()


@pytest.mark.parametrize("command", COMMANDS_THAT_ADD + COMMANDS_THAT_NEED_A_STORE + COMMANDS_THAT_GENERATE_CREDENTIALS)
def test_mistyped_data_directory_is_not_created(tmp_path, command):
    assert "--data-dir" in run(tmp_path / "dtaa", *command, code=1).output
    assert not (tmp_path / "dtaa").exists()


@pytest.mark.parametrize("command", COMMANDS_THAT_NEED_A_STORE)
def test_reading_command_starts_no_store_in_an_empty_directory(tmp_path, command):
    (directory := tmp_path / "empty").mkdir()
    run(directory, *command, code=1)
    assert list(directory.iterdir()) == []


@pytest.mark.parametrize("command", COMMANDS_THAT_ADD)
def test_first_use_before_the_server_works_in_an_empty_or_the_default_directory(tmp_path, monkeypatch, command):
    (tmp_path / "empty/lost+found").mkdir(parents=True)
    monkeypatch.setattr("recommender.store.data_directory.DEFAULT_DATA_DIR", tmp_path / "default")
    for directory in (tmp_path / "empty", tmp_path / "default"):
        assert f"Started a new store in {directory}" in run(directory, *command).stderr
        assert len(Store(directory).tasks.all()) == 1


def test_failed_restore_into_a_new_directory_can_be_repeated(store, tmp_path):
    write(tmp_path / "damaged.zip", b"truncated")
    directory = tmp_path / "new"
    assert "is damaged" in run(directory, "restore", "damaged.zip", code=1).output
    run(directory, "restore", "backup.zip")
    assert len(Store(directory).tasks.all()) == 1


def test_server_finishes_an_interrupted_restore_into_a_new_directory(store, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("recommender.operations.restore.finish_restore", Mock())
        run(directory := tmp_path / "new", "restore", "backup.zip")
    monkeypatch.setattr("recommender.server.run._Gunicorn", Mock())
    monkeypatch.setattr("recommender.server.run.os.umask", Mock())
    run(directory, "serve")
    assert len(Store(directory).tasks.all()) == 1


def test_data_directory_that_lost_its_database_and_has_no_models_is_restored(store):
    empty_scratch(store.folder)
    shutil.rmtree(store.folder / "models")
    for path in store.folder.glob("welt.sqlite*"):
        path.unlink()
    run(store.folder, "restore", "backup.zip")
    assert len(Store(store.folder).tasks.all()) == 1


@pytest.mark.parametrize("command", COMMANDS_THAT_ADD)
@pytest.mark.parametrize(
    ("options", "expected"),
    [([], "team-lab"), (["--annotator", "anna"], "personal-lab"), (["--endpoint", "team"], "team")],
)
def test_new_task_has_the_endpoint_of_the_printed_url(tmp_path, monkeypatch, command, options, expected):
    monkeypatch.setenv("WELT_INCEPTION_SUFFIX", "lab")
    (directory := tmp_path / "empty").mkdir()
    run(directory, *command, *options)
    assert [task.key.endpoint for task in Store(directory).tasks.all()] == [expected]
