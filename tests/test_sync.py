"""What a sync leaves in the store, against the stand-in for INCEpTION."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from werkzeug import Response

from recommender.cli import welt
from recommender.documents import Annotation
from recommender.server.status import endpoint_status
from recommender.server.syncer import Syncer
from recommender.store.copies import Stage
from recommender.store.syncs import EVERY_PROJECT
from recommender.tasks import Shape, TaskKey
from tests import toy
from tests.client import RELATION, SPAN
from tests.stand_in import PASSWORD, StandIn
from tests.sync_team import ASPIRIN, OURS, TREMOR, ULCERS, named, open_team, version

team = pytest.fixture(open_team)


def test_the_recorded_project_arrives_and_is_downloaded_once(team):
    team.store.tasks.register(TaskKey("team", 0, SPAN, "label"), Shape())
    team.store.tasks.register(TaskKey("team", 0, RELATION, "label"), Shape(relational=True))
    team.store.tasks.register(TaskKey("personal", 0, SPAN, "label", "second"), Shape())
    team.sync()

    ((name, curated),) = team.documents(project=0).items()
    assert (name, curated.complete, team.error()) == ("2", True, None)
    assert named(curated, curated.spans) >= {("Aspirin", "Chemical"), ("Lithium", "Chemical"), TREMOR}
    assert named(curated, curated.rejected) == {("stomach", "Disease"), ("tremor", "Chemical")}
    assert team.documents(RELATION, project=0)["2"].rejected == (Annotation((0, 7, 26, 32), "causes"),)
    own = team.documents(owner="second", project=0)["2"]
    assert own.complete and own.spans != curated.spans and not own.rejected
    assert endpoint_status(team.store, "team")["tasks"][0]["acceptance"] == {
        "Chemical": {"accepted": 2, "rejected": 1, "rate": 0.667},
        "Disease": {"accepted": 3, "rejected": 1, "rate": 0.75},
    }
    copies = "curation", "annotations/admin", "annotations/second"
    paths = "export.zip", *(f"documents/2/{copy}" for copy in copies)
    assert team.inception.take_downloads() == {f"/projects/0/{path}": 1 for path in paths}

    before = team.store.tasks.all()
    team.sync()
    assert not team.inception.take_downloads() and team.store.tasks.all() == before


def test_unopened_documents_become_known_without_their_preannotations(team):
    team.project.add(version(ASPIRIN)).annotate("anna", version(ASPIRIN))
    team.project.add(unopened := toy.document("Zinc helps.", [("Zinc", "Drug")]), preannotated=True)
    assert team.learned().keys() == {"0"}
    task = team.store.tasks.find(TaskKey("team", 1, SPAN, "label"))
    assert dict(team.store.sightings.read(task.id)) == {"1": replace(unopened, spans=())}


def test_tasks_are_found_by_our_token_and_this_instances_endpoints(team):
    team.project.recommenders.clear()
    team.project.recommend(f"{OURS}/team-lab/", RELATION)
    team.project.recommend(f"{OURS}/personal-lab")
    team.project.recommend(f"{OURS}/team-lab", enabled=False)
    team.project.recommend(f"{OURS}/team")
    team.project.recommend("http://recommender:5000/other-token/team-lab")
    team.project.add(version()).annotate("anna", version(ASPIRIN)).curate(version(ULCERS))
    team.sync(inception_suffix="lab")
    assert {task.key: task.shape for task in team.store.tasks.all()} == {
        TaskKey("team-lab", 1, RELATION, "label"): Shape(relational=True, cross_sentence=True),
        TaskKey("personal-lab", 1, SPAN, "label", "anna"): Shape(),
    }
    assert endpoint_status(team.store, "personal-lab")["sync"] and not endpoint_status(team.store, "team")["sync"]


def test_an_edit_between_two_syncs_arrives_though_no_state_or_timestamp_shows_it(team):
    finished = team.project.add(version()).annotate("anna", version(ASPIRIN))
    curated = team.project.add(version()).annotate("anna", version(ASPIRIN)).curate(version(ULCERS))
    team.project.add(version()).annotate("anna", version())
    assert team.learned() == {"0": ({ASPIRIN}, True), "1": ({ULCERS}, True), "2": (set(), True)}
    team.inception.take_downloads()
    finished.annotate("anna", version(TREMOR))
    curated.curate(version(TREMOR))
    assert team.learned() == {"0": ({TREMOR}, True), "1": ({TREMOR}, True), "2": (set(), True)}
    assert team.inception.take_downloads().total() == 2


def test_a_reopened_document_falls_back_stage_by_stage(team):
    team.train("0", "anna", version(TREMOR))
    upload = team.project.add(version()).annotate("anna", version(ASPIRIN)).curate(version(ASPIRIN, ULCERS))
    assert team.learned() == {"0": ({ASPIRIN, ULCERS}, True)}
    upload.state = "CURATION_IN_PROGRESS"
    assert team.learned() == {"0": ({ASPIRIN}, True)}
    upload.states["anna"] = "IN_PROGRESS"
    assert team.learned() == {"0": ({ASPIRIN, ULCERS}, False)}  # Her partial work is no vote against the curator's.


def test_a_damaged_copy_that_is_reopened_does_not_stop_the_sync(team):
    upload = team.project.add(version()).annotate("anna", version(ASPIRIN))
    team.sync()
    team.store.database.execute("UPDATE copies SET content = x'00'")
    upload.states["anna"] = "IN_PROGRESS"
    team.project.add(version()).annotate("anna", version(ULCERS))
    assert team.learned() == {"1": ({ULCERS}, True)}


def test_reopening_keeps_later_work_and_a_reset_drops_all(team):
    reopened, reset = (team.project.add(version()).annotate("anna", version(ASPIRIN)) for _ in range(2))
    team.sync()
    team.train("0", "anna", version(ULCERS))
    team.train("1", "anna", version(ASPIRIN))
    reopened.states["anna"], reset.states["anna"] = "IN_PROGRESS", "NEW"
    assert team.learned() == {"0": ({ULCERS}, False)}


def test_a_locked_copy_stops_voting_until_it_is_unlocked(team):
    upload = team.project.add(version()).annotate("anna", version(ASPIRIN))
    team.sync()
    upload.states["anna"] = "IGNORE"
    assert team.learned() == {}
    team.train("0", "anna", version(ULCERS))
    assert team.learned() == {}
    upload.states["anna"] = "IN_PROGRESS"
    assert team.learned() == {"0": ({ULCERS}, False)}


def test_a_deleted_document_goes_at_every_stage_and_imports_stay(team):
    upload = team.project.add(version()).annotate("anna", version(ASPIRIN)).curate(version(ASPIRIN))
    upload.judge("anna", "REJECTED", version(ULCERS).spans[0])
    team.train("0", "bob", version(ULCERS))
    team.train("0", "", version(ULCERS), Stage.PREANNOTATED)
    team.train("import:a", "", toy.document("Other tremor.", [TREMOR]), Stage.IMPORTED)
    assert len(team.learned()) == 2
    team.project.documents.clear()
    assert team.learned() == {"import:a": ({TREMOR}, False)}


def test_a_document_that_arrives_during_a_sync_is_not_taken_for_deleted(team):
    team.train("import:a", "", toy.document("Other."), Stage.IMPORTED)
    team.inception.intercept = lambda path: team.train("7", "anna", version(ASPIRIN)) if "1/doc" in path else None
    assert "7" in team.learned()


def test_preannotations_that_no_train_has_shown_do_not_outvote_a_correction(team):
    given = version(("ulcers", "Drug"))
    upload = team.project.add(given, preannotated=True).annotate("anna", given).annotate("bob", given)
    upload.annotate("cleo", version(ULCERS))
    assert team.learned() == {"0": ({ULCERS}, True)}
    team.inception.take_downloads()
    team.sync()
    assert not team.inception.take_downloads()


def test_a_personal_task_gets_only_its_owners_work(team):
    team.project.recommend(f"{OURS}/personal")
    upload = team.project.add(version()).annotate("anna", version(ASPIRIN)).annotate("bob", version(ULCERS))
    upload.curate(version(TREMOR)).judge("bob", "REJECTED", version(TREMOR).spans[0])
    assert team.learned(owner="anna") == {"0": ({ASPIRIN}, True)}
    assert not team.documents(owner="anna")["0"].rejected
    assert team.documents(owner="bob")["0"].rejected == version(TREMOR).spans
    assert [bool(task["acceptance"]) for task in endpoint_status(team.store, "personal")["tasks"]] == [False, True]


def test_rejections_arrive_from_documents_that_nobody_annotated_or_opened(team):
    (ulcers,) = version(ULCERS).spans
    opened = team.project.add(version()).annotate("anna", version(), "IN_PROGRESS").judge("anna", "REJECTED", ulcers)
    unopened = team.project.add(version()).judge("anna", "REJECTED", ulcers).judge("anna", "SKIPPED", ulcers)
    team.sync()
    assert team.documents() == dict.fromkeys("01", replace(version(), rejected=(ulcers,)))
    opened.judge("anna", "ACCEPTED", ulcers)
    unopened.records.clear()
    team.sync()
    assert team.documents() == {"0": version()}


@pytest.mark.parametrize(
    ("broken", "reply", "cause"),
    [
        ("/projects", lambda inception: inception.recorded("/projects", wrong_password=True), "refused the account"),
        ("/projects", lambda _: Response("<html>"), "no remote API"),
        ("/projects/1/export.zip", lambda _: Response(status=403), "manager"),
        ("/projects/1/export.zip", lambda _: Response(b"PK"), "damaged"),
        ("/projects/1/documents", lambda _: Response(status=503), "answered 503"),
        ("/projects/1/documents/0/curation?format=xmi", StandIn.internal_error, "Document 0: INCEpTION answered 500"),
        ("/projects/1/documents/0/curation?format=xmi", lambda _: Response(b"PK"), "Document 0: "),
    ],
)
def test_a_failure_loses_nothing_says_why_and_is_made_good(team, broken, reply, cause):
    upload = team.project.add(version()).curate(version(ASPIRIN))
    team.sync()
    before = team.documents()
    upload.curate(version(ULCERS))
    team.inception.intercept = lambda path: reply(team.inception) if path == broken else None
    team.sync()
    assert cause in team.error() and PASSWORD not in team.error()
    assert team.documents() == before
    team.inception.intercept = lambda _: None
    assert team.learned() == {"0": ({ULCERS}, True)}


def test_one_bad_document_does_not_hold_up_the_rest(team):
    team.project.add(version()).state = "CURATION_FINISHED"
    team.project.add(version()).curate(version(ULCERS))
    team.sync()
    assert list(team.documents()) == ["1"]
    team.sync(0)
    assert team.error().startswith("Project 1: Document 0: INCEpTION answered 500")


def test_a_project_that_inception_lacks_keeps_its_data(team):
    team.train("0", "anna", version(ASPIRIN))
    team.inception.projects.clear()
    assert team.learned() == {"0": ({ASPIRIN}, False)}


def test_two_syncs_never_run_at_once(team):
    team.project.add(version()).curate(version(ASPIRIN))
    team.inception.intercept = lambda _: time.sleep(0.05)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: team.sync(), range(2)))
    assert team.inception.take_downloads().total() == 1


def test_requests_are_merged_and_one_made_meanwhile_stays_due(team):
    for _ in range(5):
        team.store.syncs.request(1)
    team.inception.intercept = lambda path: team.store.syncs.request(1) if path.endswith("/documents") else None
    Syncer(team.store, team.settings, lambda: None).tick()
    assert team.inception.asked == ["/projects", "/projects/1/export.zip", "/projects/1/documents"]
    assert team.store.syncs.is_requested(1)


def test_an_outage_keeps_a_webhooks_request_but_frees_the_nightly_job(team):
    team.inception.intercept = lambda _: team.inception.recorded("/projects", wrong_password=True)
    team.store.syncs.request(1)
    team.store.syncs.request(EVERY_PROJECT)
    syncer = Syncer(team.store, team.settings, lambda: None)
    for _ in range(2):
        syncer.tick()
        time.sleep(0.2)
    assert [request.project for request in team.store.syncs.requested()] == [1]
    assert team.inception.asked == ["/projects"]


def test_the_command_needs_no_server(team):
    def run(*arguments, **settings):
        environment = {f"WELT_{name.upper()}": value for name, value in (settings | {"token": "sesame"}).items()}
        return CliRunner(env=environment).invoke(welt, ["sync", "--data-dir", str(team.store.folder), *arguments])

    assert "WELT_INCEPTION_URL" in run().output and not endpoint_status(team.store, "team")["sync"]
    assert "No task has anything to sync" in run(**team.inception.settings).output
    upload = team.project.add(version()).annotate("anna", version(ULCERS))
    upload.judge("anna", "ACCEPTED", version(ULCERS).spans[0]).judge("anna", "REJECTED", version(TREMOR).spans[0])
    result = run(**team.inception.settings)
    assert result.exit_code == 0 and "Disease: 50% of suggestions accepted (1 of 2)" in result.output
    upload.state = "CURATION_FINISHED"
    result = run(**team.inception.settings)
    assert result.exit_code == 1 and "answered 500" in result.output
    lines = run("--show-webhook").output
    assert f"secret={(team.store.folder / 'secrets' / 'webhook_secret').read_text()}\n" in lines


@pytest.mark.parametrize("arguments", [(), ("--show-webhook",)])
def test_command_refuses_mistyped_data_directory(team, tmp_path, arguments):
    result = team.run_command("--data-dir", str(tmp_path / "mistyped"), *arguments)
    assert result.exit_code == 1 and "does not exist" in result.output and not (tmp_path / "mistyped").exists()


@pytest.mark.parametrize("project_id", ["77", str(EVERY_PROJECT)])
def test_command_refuses_unknown_project_id(team, project_id):
    result = team.run_command("--accept-project", project_id)
    assert result.exit_code == 1 and f"sees no project {project_id}" in result.output
    assert team.store.syncs.last("") is None
