"""A restore undoes no rotation, revocation or erasure, repeats no id, and leaves no command waiting."""

import shutil

import pytest

from recommender.errors import WeltError
from recommender.operations.restore import finish_restore
from recommender.settings import Settings
from recommender.store.project_urls import Project, ProjectUrls
from recommender.store.runs import RunState
from recommender.store.store import ServerMarker, Store
from recommender.store.syncs import Syncs
from tests import toy
from tests.data_folder import PRIVATE, WORD, contents, files_holding, http_client, publish, run, teach, write

OTHERS = toy.corpus(3)


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "data")
    teach(store, OTHERS)
    publish(store, teach(store, [PRIVATE], annotator="ben", first=7), head=WORD.encode(), encoder=WORD.encode())
    store.sightings.note(1, "7", f"{WORD}.txt", PRIVATE)
    publish(store, teach(store, OTHERS, project=2))
    run(store.folder, "token")
    return store


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "backup.zip"


def corrupt_database(store):
    store.database.truncate_wal()
    store.database.path.write_bytes(b"damaged" * 1000)


def get_credential(data_directory, which, *options):
    return run(data_directory, "token", which, *options).stdout.strip()


@pytest.mark.parametrize("which", ["admin", "worker", "webhook", "metrics", "url"])
def test_rotated_credential_stays_rotated_but_a_new_installation_takes_the_backups(store, archive, tmp_path, which):
    original = get_credential(store.folder, which)
    run(store.folder, "backup", archive)
    rotated = get_credential(store.folder, which, "--rotate")
    corrupt_database(store)
    run(store.folder, "restore", archive, "--yes")
    assert get_credential(store.folder, which) == rotated != original

    get_credential(new_directory := Store(tmp_path / "new").folder, which)
    assert "its credentials apply now" in run(new_directory, "restore", archive, "--yes").output
    assert get_credential(new_directory, which) == original


def test_revoked_url_stays_revoked(store, archive):
    urls = ProjectUrls(Settings(data_dir=store.folder))
    revoked, active = urls.create(Project("", 1)), urls.create(Project("", 2))
    run(store.folder, "backup", archive)
    urls.revoke(revoked.id)
    run(store.folder, "restore", archive, "--yes")
    client = http_client(store.folder)[0]
    assert [client.get(f"/{url.token}/team/status").status_code for url in (revoked, active)] == [403, 200]


@pytest.mark.parametrize("present_settings", [b"admin_token = 'new'", b""])
def test_credential_that_was_changed_in_the_settings_stays_changed(store, archive, present_settings):
    write(store.folder / "welt.toml", b"admin_token = 'leaked'")
    run(store.folder, "backup", archive)
    write(store.folder / "welt.toml", present_settings)
    assert "the present settings stay" in run(store.folder, "restore", archive, "--yes").stderr
    assert (store.folder / "welt.toml").read_bytes() == present_settings


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (["--project", 1, "--document", 7], {1: 3, 2: 3}),
        (["--project", 1, "--document", f"{WORD}.txt"], {1: 3, 2: 3}),
        (["--annotator", "ben"], {1: 3, 2: 3}),
        (["--project", 1], {2: 3}),
    ],
)
def test_forgotten_data_stays_forgotten(store, archive, subject, expected):
    run(store.folder, "backup", archive)
    run(store.folder, "forget", *subject, "--yes")
    corrupt_database(store)
    assert "1 later `welt forget`" in run(store.folder, "restore", archive, "--yes").output
    assert files_holding(store.folder, WORD) == set()
    restored = Store(store.folder)
    assert {task.key.project: len(restored.documents(task)) for task in restored.tasks.all()} == expected
    assert [task.key.project for task in restored.tasks.all() if task.model] == [2]


def test_erasure_applies_only_to_earlier_backups_and_moves_with_a_later_one(store, archive, tmp_path):
    run(store.folder, "backup", earlier_archive := tmp_path / "earlier.zip")
    run(store.folder, "forget", "--project", 1, "--yes")
    publish(store, teach(store, OTHERS[:2]))  # A new project that has the old one's id.
    run(store.folder, "backup", archive)
    expected = contents(store.folder)
    for data_directory in (store.folder, tmp_path / "new"):
        run(data_directory, "restore", archive, "--yes")
        assert contents(data_directory) == expected
    run(tmp_path / "new", "restore", earlier_archive, "--yes")
    assert files_holding(tmp_path / "new", WORD) == set()


@pytest.mark.parametrize("is_corrupt", [False, True])
def test_run_and_task_ids_never_repeat(store, archive, is_corrupt):
    (open_run,) = store.runs.request(lambda task: task.id == 1, force=True)
    run(store.folder, "backup", archive)
    store.runs.report(store.runs.claim(open_run.id, 0, "tiny"), RunState.KEPT, "No better.")
    last_task = publish(store, teach(store, OTHERS, project=3))
    (last_run,) = store.runs.request(lambda task: task.id == 2, force=True)
    if is_corrupt:
        corrupt_database(store)
    run(store.folder, "restore", archive, "--yes")
    restored = Store(store.folder)
    assert [run.id for run in restored.runs.request(lambda task: task.id == 1)] == [last_run.id + 1]
    assert teach(restored, OTHERS, project=4).id == last_task.id + 1


@pytest.mark.parametrize(("command", "message"), [("restore", "was replaced"), ("forget", "welt forget")])
def test_waiting_retrain_ends_when_its_run_is_gone(store, archive, monkeypatch, command, message):
    run(store.folder, "backup", archive)
    marker = ServerMarker(store.folder)
    assert marker.claim("http://127.0.0.1:5000")
    commands = [["restore", archive] if command == "restore" else ["forget", "--project", 1]]
    monkeypatch.setattr(Syncs, "is_requested", lambda *_: False)
    # A second pause finds `commands` empty, which fails the test.
    monkeypatch.setattr("recommender.cli.service.time.sleep", lambda _: run(store.folder, *commands.pop(), "--yes"))
    assert message in run(store.folder, "retrain", "--force", code=1).output


def test_command_that_outlives_a_restore_cannot_write_to_the_replaced_database(store, archive):
    run(store.folder, "backup", archive)
    run(store.folder, "restore", archive, "--yes")
    with pytest.raises(WeltError, match="was replaced"):
        teach(store, OTHERS, project=3)


def test_restore_that_is_interrupted_among_the_models_loses_none(store, archive, monkeypatch):
    run(store.folder, "backup", archive)
    expected, rename = contents(store.folder), type(archive).rename
    shutil.rmtree(store.folder / "models")

    def fail_on_a_head(path, target):
        if path.name == "model-1.safetensors":
            raise OSError("Input/output error")
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(type(archive), "rename", fail_on_a_head)
        run(store.folder, "restore", archive, "--yes", code=1)
    assert "unfinished" in run(store.folder, "models", code=1).output
    finish_restore(Settings(data_dir=store.folder))
    assert contents(store.folder) == expected


@pytest.mark.parametrize(("options", "expected"), [([], [403, 200]), (["--data-only"], [200, 403])])
def test_url_of_a_replaced_project_does_not_open_another_servers_project(store, archive, tmp_path, options, expected):
    restored_url = ProjectUrls(Settings(data_dir=store.folder)).create(Project("", 1))
    run(store.folder, "backup", archive)
    teach(other_store := Store(tmp_path / "other"), OTHERS)
    replaced_url = ProjectUrls(Settings(data_dir=other_store.folder)).create(Project("", 1))
    run(other_store.folder, "restore", archive, "--yes", *options)
    client = http_client(other_store.folder)[0]
    assert [client.get(f"/{url.token}/team/status").status_code for url in (replaced_url, restored_url)] == expected


def test_erasure_is_not_repeated_on_another_servers_project_with_the_same_id(store, archive, tmp_path):
    run(store.folder, "backup", archive)
    teach(other_store := Store(tmp_path / "other"), OTHERS)
    run(other_store.folder, "forget", "--project", 1, "--yes")
    before = contents(other_store.folder)
    assert "erasures.json" in run(other_store.folder, "restore", archive, "--yes", code=1).output
    assert contents(other_store.folder) == before
    (other_store.folder / "erasures.json").unlink()
    run(other_store.folder, "restore", archive, "--yes")
    assert [task.key.project for task in Store(other_store.folder).tasks.all()] == [1, 2]
