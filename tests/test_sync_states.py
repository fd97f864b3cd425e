"""Annotation states in a project export, for syncs and imports, by INCEpTION version."""

import json
from io import BytesIO
from zipfile import ZipFile

import pytest

from recommender.formats.project import ProjectExport
from recommender.formats.reading import CopyReader
from recommender.formats.sources import Source
from recommender.store.copies import Stage
from tests.client import SPAN
from tests.stand_in import zipped
from tests.sync_team import ASPIRIN, TREMOR, ULCERS, named, open_team, version

team = pytest.fixture(open_team)


def test_copy_closed_by_manager_is_partial_and_api_upload_is_complete(team):
    team.project.add(version()).annotate("anna", version(ASPIRIN), "IN_PROGRESS").close_as_manager("anna")
    team.project.add(version()).upload_as_complete("anna", version(ULCERS))
    team.project.add(version()).close_as_manager("anna")  # Never opened, so it has no CAS.
    assert team.learned() == {"0": ({ASPIRIN}, False), "1": ({ULCERS}, True)}
    team.inception.take_downloads()
    team.sync()
    assert not team.inception.take_downloads()


def test_closed_copy_does_not_outvote_finished_copy(team):
    upload = team.project.add(version()).annotate("anna", version(ASPIRIN, TREMOR))
    for user in ("bob", "cleo"):
        upload.annotate(user, version(ASPIRIN), "IN_PROGRESS").close_as_manager(user)
    assert team.learned() == {"0": ({ASPIRIN, TREMOR}, True)}


def test_closed_copy_stored_as_finished_is_demoted_and_removed_on_reset(team):
    upload = team.project.add(version()).annotate("anna", version(ASPIRIN))
    team.sync()
    upload.annotate("anna", version(ULCERS)).close_as_manager("anna")
    assert team.learned() == {"0": ({ULCERS}, False)}
    upload.states["anna"] = "NEW"
    assert team.learned() == {}


@pytest.mark.parametrize("inception_version", [(33, 0), (41, 4)])
def test_import_reads_closed_copy_as_partial(team, tmp_path, inception_version):
    team.inception.version = inception_version
    upload = team.project.add(version()).annotate("anna", version(ASPIRIN)).upload_as_complete("bob", version(ASPIRIN))
    upload.annotate("cleo", version(ASPIRIN), "IN_PROGRESS").close_as_manager("cleo")
    (path := tmp_path / "export.zip").write_bytes(team.inception.export_project(team.project, with_xmi=True))
    copies = CopyReader(Source(path), SPAN, "label").copies()
    assert {copy.key.annotator: (copy.key.stage, copy.content.complete) for copy in copies} == {
        "anna": (Stage.FINISHED, True),
        "bob": (Stage.FINISHED, True),
        "cleo": (Stage.IN_PROGRESS, False),
    }


def test_export_without_annotator_state_field_keeps_finished_copies(team):
    team.project.add(version()).annotate("anna", version(ASPIRIN))
    archive = ZipFile(BytesIO(team.inception.export_project(team.project, with_xmi=True)))
    files = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(files["exportedproject.json"])
    del manifest["annotation_documents"][0]["annotatorState"]
    export = ProjectExport(BytesIO(zipped(files | {"exportedproject.json": json.dumps(manifest)})))
    assert {cas.user: cas.stage for cas in export.cas_files()} == {"": Stage.PREANNOTATED, "anna": Stage.FINISHED}


@pytest.mark.parametrize("inception_version", [(33, 1), (40, 6), (41, 4)])
def test_former_annotator_keeps_finished_and_locked_states(team, inception_version):
    team.inception.version = inception_version
    team.project.add(version()).annotate("anna", version(ASPIRIN))
    team.project.add(version()).annotate("anna", version(ULCERS), "IGNORE")
    team.project.add(version()).annotate("anna", version(TREMOR), "IN_PROGRESS").close_as_manager("anna")
    team.train("1", "anna", version(ULCERS))
    expected = {"0": ({ASPIRIN}, True), "2": ({TREMOR}, False)}
    assert team.learned() == expected
    team.project.former_annotators.add("anna")
    assert team.learned() == expected


@pytest.mark.parametrize(("inception_version", "document_count"), [((40, 6), 2), ((41, 4), 1)])
def test_copy_deleted_through_api_is_removed(team, inception_version, document_count):
    team.inception.version = inception_version
    uploads = [team.project.add(version()).annotate("anna", version(ASPIRIN)) for _ in range(document_count)]
    team.sync()
    del uploads[0].states["anna"], uploads[0].copies["anna"]
    assert team.learned().keys() == {str(index) for index in range(1, document_count)}


def test_deleted_accounts_copies_are_read_from_one_xmi_export(team):
    team.project.add(version()).annotate("anna", version(ASPIRIN))
    locked = team.project.add(version()).annotate("anna", version(), "IGNORE")
    locked.judge("anna", "REJECTED", version(ULCERS).spans[0])
    team.inception.deleted_accounts.add("anna")
    assert team.learned() == {"0": ({ASPIRIN}, True), "1": (set(), False)}
    assert named(version(), team.documents()["1"].rejected) == {ULCERS}
    assert team.inception.take_downloads()["/projects/1/export.zip"] == 1
    team.sync()
    assert not team.inception.take_downloads()


def test_zip_names_with_leading_slash_give_checksums_and_uploads(team):
    team.inception.version = (33, 0)
    team.project.add(version()).annotate("anna", version(ASPIRIN))
    team.project.add(version()).judge("anna", "REJECTED", version(ULCERS).spans[0])
    assert team.learned() == {"0": ({ASPIRIN}, True), "1": (set(), False)}
    team.inception.take_downloads()
    team.sync()
    assert not team.inception.take_downloads()


def test_reopened_copy_is_downloaded_again_only_after_an_edit(team):
    upload = team.project.add(version()).annotate("anna", version(ASPIRIN))
    team.sync()
    team.inception.take_downloads()
    upload.states["anna"] = "IN_PROGRESS"
    assert team.learned() == team.learned() == {"0": ({ASPIRIN}, False)}
    assert not team.inception.take_downloads()
    upload.annotate("anna", version(), "IN_PROGRESS")
    assert team.learned() == {"0": (set(), False)}
