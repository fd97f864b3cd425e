"""A generated URL opens one project. `WELT_TOKEN` opens all, and an earlier release's token keeps its projects."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

import pytest
from lxml import html

from recommender.settings import Settings
from recommender.setup.startup_message import format_startup_message
from recommender.store.project_urls import Project, ProjectUrls
from recommender.store.secrets import secret
from recommender.store.syncs import EVERY_PROJECT
from tests import toy
from tests.client import Client
from tests.data_folder import http_client, run, teach
from tests.released import extract_released_files

(DOCUMENT,) = toy.corpus(1)


def send_request(client, token, project_id, verb="train", endpoint="team"):
    sender = Client("", project_id)
    entry = sender.entry(0, DOCUMENT)
    fields = {"documents": [entry]} if verb == "train" else {"document": entry}
    return client.post(f"/{token}/{endpoint}/{verb}", json=sender.body(**fields))


def list_visible_projects(client, token, endpoint="team"):
    return sorted({task["project"] for task in client.get(f"/{token}/{endpoint}/status").json["tasks"]})


def create_token(data_directory, *options):
    return run(data_directory, "url", *options).stdout.strip().split("/")[-2]


def get_default_token(data_directory):
    return run(data_directory, "token").stdout.strip()


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return extract_released_files(tmp_path_factory.mktemp("released"))


@pytest.mark.parametrize("first_verb", ["train", "predict"])
def test_url_belongs_to_first_project_that_uses_it(tmp_path, first_verb):
    (client, store), token = http_client(tmp_path), get_default_token(tmp_path)
    other_task = teach(store, toy.corpus(3), project=2)
    assert list_visible_projects(client, token) == []
    assert client.post(f"/{token}/team/train", json={"metadata": {"projectId": 2}}).status_code == 400
    assert send_request(client, token, 0, first_verb).status_code in (200, 204)
    assert send_request(client, token, 0, endpoint="personal").status_code == 204

    for verb in ("train", "predict"):
        for project_id, endpoint in [(2, "team"), (3, "personal"), (0, "team-lab")]:
            response = send_request(client, token, project_id, verb, endpoint)
            assert (response.status_code, "`welt url` or in the dashboard" in response.text) == (403, True)
    assert store.copies.count_documents(other_task.id) == 3
    assert len(store.tasks.all()) == 3
    assert send_request(client, create_token(tmp_path), 2).status_code == 204


def test_concurrent_claims_bind_url_to_one_project(tmp_path):
    urls = ProjectUrls(Settings(data_dir=tmp_path))
    token = urls.create().token
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda project_id: urls.claim(token, Project("", project_id)), range(8)))
    assert results.count(True) == 1
    assert urls.find(token).projects == [Project("", results.index(True))]


def test_unclaimed_url_does_not_open_project_that_has_a_url(tmp_path):
    client, _ = http_client(tmp_path)
    send_request(client, create_token(tmp_path), 1, endpoint="team-lab")
    response = send_request(client, unclaimed_token := create_token(tmp_path), 1, endpoint="team-lab")
    assert (response.status_code, "`welt url --project 1 --suffix lab`" in response.text) == (403, True)
    assert send_request(client, unclaimed_token, 1).status_code == 204
    second_token = create_token(tmp_path, "--project", 1, "--suffix", "lab")
    assert list_visible_projects(client, second_token, "team-lab") == [1]
    assert list_visible_projects(client, second_token) == []


def test_status_omits_tasks_and_sync_state_of_other_projects(tmp_path):
    client, store = http_client(tmp_path)
    teach(store, toy.corpus(1), project=2)
    store.syncs.record("", {EVERY_PROJECT: None, 1: "Own error.", 2: "Other error."}, forget_others=True)
    store.syncs.request(2)
    status = client.get(f"/{create_token(tmp_path, '--project', 1)}/team/status").json
    assert (status["busy"], status["tasks"]) == (False, [])
    assert (status["sync"]["error"], status["sync"]["pending"]) == ("Own error.", False)
    assert client.get(f"/{create_token(tmp_path)}/team/status").json["sync"] is None


def test_configured_token_is_server_wide_and_overrides_default_url(tmp_path):
    http_client(tmp_path)
    default_token, created_token = get_default_token(tmp_path), create_token(tmp_path)
    client, _ = http_client(tmp_path, token="configured")
    assert [send_request(client, "configured", project_id).status_code for project_id in (1, 2)] == [204, 204]
    assert list_visible_projects(client, "configured") == [1, 2]
    assert [send_request(client, token, 1).status_code for token in (default_token, created_token)] == [403, 204]


def test_command_lists_and_revokes_urls(tmp_path):
    client, store = http_client(tmp_path)
    claimed_token, unclaimed_token = create_token(tmp_path), create_token(tmp_path)
    send_request(client, claimed_token, 7)
    claimed_line, unclaimed_line = run(tmp_path, "url", "--list").stdout.splitlines()
    assert claimed_line.endswith(f"/{claimed_token}/team  project 7")
    assert unclaimed_line.endswith(f"/{unclaimed_token}/team  no project yet")

    run(tmp_path, "url", "--revoke", claimed_line.split()[0])
    run(tmp_path, "url", "--revoke", unclaimed_line.split()[2])
    assert run(tmp_path, "url", "--list").stdout == ""
    assert {client.get(f"/{token}/team/status").status_code for token in (claimed_token, unclaimed_token)} == {403}
    assert "--list" in run(tmp_path, "url", "--revoke", claimed_line.split()[0], code=1).output
    assert store.copies.count_documents(1) == 1
    assert send_request(client, create_token(tmp_path), 7).status_code == 204


def test_dashboard_creates_lists_and_revokes_urls(tmp_path):
    client, store = http_client(tmp_path, inception_suffix="lab")
    task = teach(store, toy.corpus(1), project=4, endpoint="team-lab")
    client.post("/dashboard/sign-in", data={"token": secret(Settings(data_dir=tmp_path), "admin_token")})

    def get_panel():
        return html.fromstring(client.get("/dashboard/").text).get_element_by_id("urls")

    def submit_form(form, **fields):
        assert client.post(f"/dashboard/{form.action[2:]}", data=dict(form.fields) | fields).status_code == 303

    submit_form(get_panel().forms[-1], task=task.id)
    submit_form(get_panel().forms[-1])
    rows = get_panel().xpath(".//tbody/tr")
    assert [row[1].text for row in rows] == ["project 4 (suffix lab)", "no project yet"]
    token, endpoint = rows[0][3].find(".//code").text.split("/")[-2:]
    assert (endpoint, list_visible_projects(client, token, endpoint)) == ("team-lab", [4])
    submit_form(get_panel().forms[0])
    assert client.get(f"/{token}/team-lab/status").status_code == 403
    assert len(get_panel().xpath(".//tbody/tr")) == 1


def test_startup_message_has_generated_url_only_until_it_is_claimed(tmp_path):
    (client, _), settings = http_client(tmp_path), Settings(data_dir=tmp_path, inception_suffix="lab")
    message, token = format_startup_message(settings), get_default_token(tmp_path)
    assert f"http://127.0.0.1:5000/{token}/team-lab\n" in message
    assert "/personal-lab instead" in message and '"External recommender"' in message
    send_request(client, token, 1, endpoint="team-lab")
    assert "/team" not in format_startup_message(settings)
    run(tmp_path, "url", "--revoke", token)
    assert "/team" not in format_startup_message(settings)


def test_server_log_never_has_configured_token(server):
    log = server.log.read_text()
    assert f"{server.root}/<WELT_TOKEN>/team" in log and server.settings["token"] not in log


def test_rotation_keeps_project_of_default_url(tmp_path):
    client, _ = http_client(tmp_path)
    send_request(client, get_default_token(tmp_path), 1)
    rotated_token = run(tmp_path, "token", "--rotate").stdout.strip()
    assert [send_request(client, rotated_token, project_id).status_code for project_id in (2, 1)] == [403, 204]


def test_starter_archive_has_its_own_url(tmp_path):
    client, _ = http_client(tmp_path)
    send_request(client, get_default_token(tmp_path), 1)
    run(tmp_path, "starter", "--out", tmp_path / "starter.zip")
    with ZipFile(tmp_path / "starter.zip") as archive:
        recommender = json.loads(archive.read("exportedproject.json"))["recommenders"][0]
    token = json.loads(recommender["traits"])["remoteUrl"].split("/")[-2]
    assert [send_request(client, token, project_id).status_code for project_id in (1, 2)] == [403, 204]


@pytest.mark.parametrize("source", ["data directory", "backup", "backup after first start"])
def test_released_token_keeps_its_projects_and_gains_none(released, tmp_path, source):
    data_directory, token = tmp_path / "data", (released / "data/secrets/token").read_text()
    if source == "data directory":
        shutil.copytree(released / "data", data_directory)
    else:
        if source == "backup after first start":
            http_client(data_directory)
            get_default_token(data_directory)
        run(data_directory, "restore", released / "backup.zip", "--yes")
    client, _ = http_client(data_directory)
    assert send_request(client, create_token(data_directory), 99).status_code == 204
    assert list_visible_projects(client, token) == [1, 2, 3, 4, 5]
    assert list_visible_projects(client, token, "team-lab") == [1]
    for project_id, endpoint in [(99, "team"), (100, "team"), (2, "team-lab")]:
        assert send_request(client, token, project_id, endpoint=endpoint).status_code == 403
    assert get_default_token(data_directory) == token
    assert token not in format_startup_message(Settings(data_dir=data_directory))
    assert "`welt url --project ID`" in run(data_directory, "doctor", "tasks", code=None).output


@pytest.mark.parametrize("rotated_by_release", [False, True])
def test_restore_does_not_revive_rotated_released_token(released, tmp_path, rotated_by_release):
    data_directory = shutil.copytree(released / "data", tmp_path / "data")
    old_token = (data_directory / "secrets/token").read_text()
    if rotated_by_release:
        (data_directory / "secrets/token").write_text(new_token := "f" * 32)
    else:
        new_token = run(data_directory, "token", "--rotate").stdout.strip()
    run(data_directory, "restore", released / "backup.zip", "--yes")
    client, _ = http_client(data_directory)
    assert client.get(f"/{old_token}/team/status").status_code == 403
    assert list_visible_projects(client, new_token) == [1, 2, 3, 4, 5]


def test_restore_keeps_later_claims_and_revocations(tmp_path):
    client, _ = http_client(data_directory := tmp_path / "data")
    revoked_token, claimed_token = create_token(data_directory), create_token(data_directory)
    run(data_directory, "backup", tmp_path / "backup.zip")
    run(data_directory, "url", "--revoke", revoked_token)
    send_request(client, claimed_token, 1, "predict")
    run(data_directory, "restore", tmp_path / "backup.zip", "--yes")
    client, _ = http_client(data_directory)
    attempts = [(revoked_token, 2), (claimed_token, 2), (claimed_token, 1)]
    assert [send_request(client, *attempt).status_code for attempt in attempts] == [403, 403, 204]
