"""How many exports a sync asks INCEpTION for."""

import time

import pytest
from werkzeug import Response

from recommender.server.syncer import Syncer
from recommender.sync.client import ExportTimeoutError, Inception, Project
from tests.stand_in import PASSWORD, USER
from tests.sync_team import ASPIRIN, OURS, open_team, version

team = pytest.fixture(open_team)


def count_exports(team, project_id):
    return team.inception.asked.count(f"/projects/{project_id}/export.zip")


def run_syncer(team, minutes, webhook_minutes=(0,)):
    """Ticks once in each simulated minute."""
    now = 0
    syncer = Syncer(team.store, team.settings, lambda: None, clock=lambda: now)
    for minute in range(minutes):
        now = 60 * minute
        if minute in webhook_minutes:
            team.store.syncs.request(1)
        syncer.tick()


def test_unrelated_project_is_exported_once(team):
    team.inception.add_project(2).add(version()).annotate("anna", version(ASPIRIN))
    team.sync()
    team.sync()
    team.sync(2)
    assert (count_exports(team, 1), count_exports(team, 2)) == (2, 1)


@pytest.mark.parametrize("trigger", ["request", "command", "other slug"])
def test_skipped_project_is_synced_once_it_uses_the_server(team, trigger):
    team.project.recommenders.clear()
    team.project.add(version()).annotate("anna", version(ASPIRIN))
    team.sync()
    team.project.recommend(f"{OURS}/team")
    assert "Skipped project(s) 0, 1" in team.run_command().output
    if trigger == "request":
        team.train("0", "anna", version(ASPIRIN))
    elif trigger == "command":
        assert "1 document(s) changed" in team.run_command("--project", "1").output
    else:
        team.project.slug = "another"
    assert team.learned() == {"0": ({ASPIRIN}, True)}


def test_personal_recommender_without_annotators_is_not_skipped(team):
    team.project.recommenders.clear()
    team.project.recommend(f"{OURS}/personal")
    team.sync()
    team.project.add(version()).annotate("anna", version(ASPIRIN))
    assert team.learned(owner="anna") == {"0": ({ASPIRIN}, True)}


@pytest.mark.parametrize("answer", [lambda _: time.sleep(1), lambda _: Response(status=504)])
def test_slow_export_is_requested_once(team, tmp_path, answer):
    team.inception.intercept = answer
    with (tmp_path / "export.zip").open("wb") as file, pytest.raises(ExportTimeoutError, match=r"0\.5 seconds"):
        Inception(team.inception.url, USER, PASSWORD, seconds=0.05).download_export(1, file)
    assert count_exports(team, 1) == 1


@pytest.mark.parametrize(("status", "expected_count"), [(504, 1), (503, 3)])
def test_webhook_retries_of_failing_export_are_bounded(team, status, expected_count):
    team.train("0", "anna", version(ASPIRIN))
    team.inception.intercept = lambda path: Response(status=status) if "export" in path else None
    run_syncer(team, minutes=180)
    assert count_exports(team, 1) == expected_count
    assert str(status) in team.error() and not team.store.syncs.requested()


def test_webhooks_after_export_timeout_cause_one_export_per_hour(team):
    team.train("0", "anna", version(ASPIRIN))
    team.inception.intercept = lambda path: Response(status=504) if "export" in path else None
    run_syncer(team, minutes=61, webhook_minutes=range(0, 60, 10))
    assert count_exports(team, 1) == 2


@pytest.mark.parametrize("fields", ['"name": "demo"', '"name": "demo", "slug": "demo", "roles": []', '"slug": "demo"'])
def test_project_slug_is_read_from_either_field(team, fields):
    team.inception.intercept = lambda _: Response(f'{{"body": [{{"id": 3, {fields}}}]}}')
    assert Inception(team.inception.url, USER, PASSWORD).projects() == [Project(3, "demo")]
