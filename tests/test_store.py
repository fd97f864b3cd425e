import os
import sqlite3
import subprocess
import sys
import time

import pytest
from msgspec.structs import replace

from recommender.errors import WeltError
from recommender.server import dispatcher
from recommender.settings import Settings
from recommender.store.copies import Copy, CopyKey, Stage, Stamp
from recommender.store.files import scratch_folder
from recommender.store.runs import RunState
from recommender.store.store import Store
from recommender.store.tasks import ServingModel
from recommender.tasks import Shape, TaskKey
from tests import toy
from tests.client import wait_for

DRUG, PLACE = (toy.document("Here zinc works.", [("zinc", label)]) for label in ("Drug", "Place"))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@pytest.fixture
def task(store):
    task = store.tasks.register(TaskKey("team", 1, "custom.Span", "label"), Shape())
    store.tasks.publish(task, ServingModel(1, "encoder", None, {}))
    return task


def test_an_imported_copy_counts_once_and_gives_way_to_later_work(store, task):
    live = CopyKey("7", "anna", Stage.IN_PROGRESS)
    finished = replace(DRUG, complete=True)
    store.copies.update(task.id, [Copy(CopyKey("import:p/a", "anna", Stage.FINISHED), finished), Copy(live, DRUG)])
    assert store.documents(task) == {"7": finished}
    store.copies.update(task.id, [Copy(live, PLACE)])
    assert store.documents(task) == {"7": PLACE}


def test_each_annotators_last_saved_document_is_in_hand_for_an_hour(store, task):
    now, day = int(time.time() * 1000), 86_400_000
    saves = {("1", "anna"): now, ("2", "anna"): now - 20, ("3", "ben"): now - 10, ("4", "cleo"): None}
    saves |= {("5", "dora"): now - day, ("6", "emil"): now + day}
    store.copies.update(
        task.id, [Copy(CopyKey(*key, Stage.IN_PROGRESS), DRUG, Stamp("", at)) for key, at in saves.items()]
    )
    assert [name for name, document in store.documents(task).items() if document.in_hand] == ["1", "3"]


def labelled(name, *labels):
    return Copy(CopyKey(name, "anna", Stage.IN_PROGRESS), toy.document("Here zinc.", [("zinc", x) for x in labels]))


def test_a_tasks_labels_are_limited_across_requests_and_processes(store, task, monkeypatch):
    monkeypatch.setattr("recommender.limits.LABELS_IN_A_TASK", 3)
    store.copies.update(task.id, [labelled("1", "a")])
    Store(store.folder).copies.update(task.id, [labelled("2", "b", "c")])
    with pytest.raises(WeltError, match="over 3 different labels"):
        store.copies.update(task.id, [labelled("3", "d")])
    assert list(store.documents(task)) == ["1", "2"]
    assert store.copies.update(task.id, [labelled("1", "d")])  # It takes the place of "a".

    monkeypatch.setattr("recommender.limits.LABELS_IN_A_TASK", 2)
    assert store.copies.update(task.id, [labelled("1", "b", "d")])


def test_an_edit_reads_no_other_document(store, task, monkeypatch):
    store.copies.update(task.id, [labelled("1", "a")])
    monkeypatch.delattr("recommender.store.copies.decompress_json")
    assert store.copies.update(task.id, [labelled("2", "b")])
    assert not Store(store.folder).copies.update(task.id)


def test_a_killed_process_s_scratch_goes_and_a_live_one_s_stays(tmp_path, monkeypatch, started):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    code = "from recommender.store.cache import scratch_cache; c = scratch_cache(); print(flush=True); input()"
    process = started(sys.executable, "-c", code, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    with scratch_folder():
        assert len(list(tmp_path.glob("*/cache"))) == 1
    process.kill()
    process.wait()
    with scratch_folder() as own:
        assert list(tmp_path.iterdir()) == [own]
    assert list(tmp_path.iterdir()) == []


def test_a_newer_releases_database_is_refused(store):
    sqlite3.connect(store.database.path).execute("PRAGMA user_version = 99")
    with pytest.raises(WeltError, match="newer release"):
        Store(store.folder)


def test_a_missed_night_is_made_up_and_a_job_that_cannot_start_is_given_up(store, task, monkeypatch):
    monkeypatch.setattr(dispatcher, "NIGHTLY_MODULE", "no_such_module")
    settings = Settings(data_dir=store.folder)
    dispatcher.Dispatcher(store, settings, "http://127.0.0.1:1").tick()
    assert store.syncs.requested() == []

    os.utime(store.folder / "schedule", (0, time.time() - 2 * 86400))
    restarted = dispatcher.Dispatcher(store, settings, "http://127.0.0.1:1")
    restarted.tick()
    store.syncs.settle(store.syncs.requested())
    wait_for(lambda: restarted.tick() or store.runs.latest(task.id).state == RunState.FAILED, 30)
    assert store.runs.latest(task.id).attempt == 3
