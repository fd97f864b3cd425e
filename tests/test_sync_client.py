"""The client of INCEpTION's remote API."""

import time

import pytest
from werkzeug import Response

from recommender.errors import WeltError
from recommender.settings import Settings
from recommender.sync.client import Inception, InceptionUnavailableError, NotFoundError, Project
from tests.stand_in import PASSWORD, USER, StandIn


@pytest.fixture
def stand_in(samples):
    with StandIn(samples) as running:
        yield running


@pytest.fixture
def inception(stand_in):
    return Inception(stand_in.url, USER, PASSWORD, seconds=0.5, retries=1)


def test_recorded_answers_and_errors(stand_in, inception):
    assert inception.projects() == [Project(0, "kinds", "Kinds")]
    assert inception.download_curation(0, 2) == (stand_in.recordings / "a-curation.zip").read_bytes()
    with pytest.raises(NotFoundError):
        inception.download_annotations(0, 3, "admin")
    with pytest.raises(WeltError, match="answered 500"):
        inception.download_curation(0, 3)
    with pytest.raises(WeltError, match="WELT_INCEPTION_PASSWORD"):
        Inception(stand_in.url, USER, "wrong").projects()
    with pytest.raises(WeltError, match=r"remote-api\.enabled"):
        Inception(f"{stand_in.url}/elsewhere", USER, PASSWORD).projects()


def test_a_read_is_tried_again_and_an_upload_is_not(stand_in, inception):
    stand_in.intercept = lambda path: Response(status=503) if stand_in.asked.count(path) == 1 else None
    assert len(inception.projects()) == 1
    with pytest.raises(InceptionUnavailableError):
        inception.import_project(b"first")
    assert inception.import_project(b"second").slug == "project-1"
    assert stand_in.imported == [b"second"]


def test_a_silent_inception_times_out(stand_in, inception):
    stand_in.intercept = lambda _: time.sleep(2)
    with pytest.raises(InceptionUnavailableError, match="stopped answering"):
        inception.projects()


def test_a_password_in_the_url_is_refused_and_not_shown(stand_in):
    settings = Settings(**stand_in.settings | {"inception_url": stand_in.url.replace("//", "//me:hunter2@")})
    with pytest.raises(WeltError, match="holds an account") as refusal:
        Inception.from_settings(settings)
    assert "hunter2" not in str(refusal.value)


def test_proxy_for_model_hub_is_bypassed_for_local_inception(samples, inception, monkeypatch):
    with StandIn(samples) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert len(inception.projects()) == 1
        assert proxy.asked == []
