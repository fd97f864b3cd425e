"""A sync changes only the tasks of the project that it reads, and erases only what INCEpTION deleted."""

import sqlite3
import subprocess
import time
from contextlib import closing
from copy import deepcopy

import pytest
from werkzeug import Response

from recommender.documents import Suggestion
from recommender.store.copies import Copy, CopyKey, Stage, Stamp, pack
from recommender.store.doubts import Doubt
from recommender.tasks import Shape, TaskKey
from tests import toy
from tests.client import SPAN
from tests.sync_team import ASPIRIN, OURS, ULCERS, open_team, version

ZINC = ("Zinc", "Drug")
OTHER = toy.document("Zinc helps.", [ZINC])
DAY_SECONDS = 86_400

team = pytest.fixture(open_team)


def replace_project(team):
    """A new project with the same id, slug and recommender URL, as in a rebuilt INCEpTION."""
    del team.inception.projects[1]
    team.project = team.inception.add_project(1)
    team.project.recommend(f"{OURS}/team")
    return team.project


def dump_database(team):
    """Every row, except the outcomes of syncs."""
    with closing(sqlite3.connect(team.store.database.path)) as connection:
        return [line for line in connection.iterdump() if not line.startswith('INSERT INTO "syncs"')]


def assert_sync_is_refused(team, reason):
    before = [line for line in dump_database(team) if "unrelated_projects" not in line]
    team.sync()
    assert reason in team.error() and "welt sync --accept-project 1" in team.error()
    assert [line for line in dump_database(team) if "unrelated_projects" not in line] == before


def advance_time(monkeypatch, days):
    now = time.time() + days * DAY_SECONDS
    monkeypatch.setattr("recommender.sync.deletion.time.time", lambda: now)


def test_rebuilt_project_is_refused_until_original_returns(team):
    original = team.project
    for content in (version(ASPIRIN), OTHER):
        original.add(content).annotate("anna", content)
    expected = team.learned()
    replace_project(team).add(version()).annotate("anna", version(ULCERS))
    assert_sync_is_refused(team, "created at another time")
    team.inception.projects[1] = original
    assert team.learned() == expected


@pytest.mark.parametrize(("new_ids", "reason"), [((1, 0), "belong to other documents"), ((7, 8), "have new ids")])
def test_reimported_project_with_same_creation_time_is_refused(team, new_ids, reason):
    for content in (version(ASPIRIN), OTHER):
        team.project.add(content).annotate("anna", content)
    team.sync()
    team.project.documents = dict(zip(new_ids, team.project.documents.values(), strict=True))
    assert_sync_is_refused(team, reason)


def test_renamed_project_and_document_are_still_synced(team):
    upload = team.project.add(version()).annotate("anna", version(ASPIRIN))
    team.sync()
    team.project.slug, upload.name = "renamed", "renamed.text"
    upload.annotate("anna", version(ULCERS))
    assert team.learned() == {"0": ({ULCERS}, True)}


@pytest.mark.parametrize("stage", [Stage.IN_PROGRESS, Stage.FINISHED])
def test_first_sync_refuses_project_with_other_texts_or_ids(team, stage):
    team.train("0", "anna", version(ASPIRIN), stage)
    assert_sync_is_refused(team, "none of the stored documents")
    team.project.add(OTHER).annotate("anna", OTHER)
    assert_sync_is_refused(team, "document 0 has another text")


def test_first_sync_compares_uploads_if_nobody_has_annotated(team):
    team.train("0", "", version(ASPIRIN), Stage.PREANNOTATED)
    upload = team.project.add(OTHER)
    assert_sync_is_refused(team, "document 0 has another text")
    upload.initial = version(ASPIRIN)
    assert team.learned() == {"0": ({ASPIRIN}, False)}


def test_first_sync_refuses_new_starter_project_that_lacks_later_documents(team):
    team.train("0", "", version(ASPIRIN), Stage.PREANNOTATED)
    task = team.store.tasks.find(TaskKey("team", 1, SPAN, "label"))
    saved_before_creation = Stamp("digest", team.project.created - 1)
    team.train("5", "anna", OTHER)
    example = team.project.add(version(ASPIRIN), preannotated=True)
    assert_sync_is_refused(team, "nobody has annotated")
    example.annotate("anna", version(ASPIRIN), "IN_PROGRESS")
    team.store.copies.update(task.id, [Copy(CopyKey("5", "anna", Stage.IN_PROGRESS), OTHER, saved_before_creation)])
    assert_sync_is_refused(team, "annotated before it was created")


def test_first_sync_of_matching_project_removes_deleted_document(team):
    team.train("0", "anna", version(ASPIRIN))
    team.train("5", "anna", OTHER)
    team.project.add(version()).annotate("anna", version(ASPIRIN), "IN_PROGRESS")
    assert team.learned() == {"0": ({ASPIRIN}, False)}


def test_accept_project_keeps_only_copies_with_matching_text(team):
    for _ in range(3):
        team.project.add(version()).annotate("anna", version(ASPIRIN))
    team.sync()
    for document_id in "01":
        team.train(document_id, "bob", version(ULCERS))
    project = replace_project(team)
    project.add(version()).annotate("bob", version(ULCERS), "IN_PROGRESS")
    project.add(OTHER).annotate("anna", OTHER)
    assert team.run_command().exit_code == 1
    assert team.run_command("--accept-project", "1").exit_code == 0
    assert team.learned() == {"0": ({ULCERS}, False), "1": ({ZINC}, True)}
    (task,) = team.store.tasks.all()
    assert [copy.key.annotator for copy in team.store.copies.read(task.id, "1")] == ["anna"]


def test_deleted_document_leaves_no_text_in_database_files(team):
    team.project.add(version()).annotate("anna", version(ASPIRIN))
    team.project.add(OTHER).annotate("anna", OTHER).curate(OTHER).judge("anna", "REJECTED", OTHER.spans[0])
    team.project.add(toy.document("Unopened text."))
    team.sync()
    (task,) = team.store.tasks.all()
    team.store.doubts.replace(task.id, {OTHER: [Doubt(OTHER.spans[0], Suggestion(OTHER.spans[0], 1, "like Zinc"))]})
    contents = [copy.content for copy in team.store.copies.read(task.id, "1")] + [
        team.store.sightings.get(task.id, "2")
    ]
    team.store.document_names.put(task.id, {"1": "1.text"})
    traces = [*map(pack, contents), b"Zinc", b"1.text", b"2.text"]
    del team.project.documents[1], team.project.documents[2]
    assert team.learned() == {"0": ({ASPIRIN}, True)}
    stored_bytes = subprocess.check_output(["cat", *team.store.folder.glob("welt.sqlite*")])  # Keeps our file locks.
    assert [trace for trace in traces if trace in stored_bytes] == []


def test_deleted_document_is_erased_from_task_whose_layer_is_gone(team):
    team.project.add(version()).annotate("anna", version(ASPIRIN))
    team.project.add(OTHER)
    team.sync()
    task = team.store.tasks.register(TaskKey("team", 1, "custom.Removed", "label"), Shape())
    team.store.copies.update(task.id, [Copy(CopyKey("1", "anna", Stage.IN_PROGRESS), OTHER)])
    del team.project.documents[1]
    team.sync()
    assert team.store.documents(task) == {}


@pytest.fixture
def peer(team):
    """A second project. Both have been synced, and the first has an unopened document and an import."""
    project = team.inception.add_project(2)
    project.recommend(f"{OURS}/team")
    project.add(OTHER).annotate("anna", OTHER)
    team.project.add(version()).annotate("anna", version(ASPIRIN))
    team.project.add(toy.document("Unopened text."))
    team.train("import:a", "", OTHER, Stage.IMPORTED)
    team.sync()
    return project


def list_stored_ids(team):
    task = team.store.tasks.find(TaskKey("team", 1, SPAN, "label"))
    return {*team.documents(), *team.store.sightings.names(task.id)}


def test_deleted_project_is_erased_after_retention(team, peer, monkeypatch):
    del team.inception.projects[1]
    assert "will be erased on" in team.sync()[1].note
    advance_time(monkeypatch, 29)
    team.sync()
    assert list_stored_ids(team) == {"0", "1", "import:a"}
    advance_time(monkeypatch, 2)
    team.sync()
    assert list_stored_ids(team) == {"import:a"} and team.documents(project=2).keys() == {"0"}


def test_retention_restarts_when_project_returns_or_sends_requests(team, peer, monkeypatch):
    for project in (None, team.project, None):
        team.inception.projects = {2: peer} | ({1: project} if project else {})
        team.sync()
        advance_time(monkeypatch, 20)
    team.sync()
    team.store.calls.note(team.store.tasks.all()[0].id, "predict", time.time())
    advance_time(monkeypatch, 20)
    team.sync()
    assert list_stored_ids(team) == {"0", "1", "import:a"}


@pytest.mark.parametrize(
    ("cause", "expected_ids"),
    [("other instance", {"0", "import:a"}), ("permission", {"0", "1", "import:a"}), ("proxy", {"0", "1", "import:a"})],
)
def test_unproven_project_deletion_never_erases_annotations(team, peer, monkeypatch, cause, expected_ids):
    if cause == "other instance":
        team.inception.projects = {2: deepcopy(peer), 3: deepcopy(peer)}
        team.inception.projects[2].created += 1
        team.inception.projects[3].id = 3
    elif cause == "permission":
        team.project.is_accessible = False
    else:
        team.inception.intercept = lambda path: Response(status=404) if path.startswith("/projects/1/") else None
    for _ in range(3):
        team.sync()
        advance_time(monkeypatch, 31)
    assert list_stored_ids(team) == expected_ids
