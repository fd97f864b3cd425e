"""Fixtures and helpers for the tests of syncs."""

from functools import partial

from click.testing import CliRunner

from recommender.cli import welt
from recommender.server.status import endpoint_status
from recommender.settings import Settings
from recommender.store.copies import Copy, CopyKey, Stage
from recommender.store.store import Store
from recommender.store.syncs import EVERY_PROJECT
from recommender.sync.client import Inception
from recommender.sync.run import sync
from recommender.tasks import Shape, TaskKey
from tests import toy
from tests.client import SPAN
from tests.stand_in import StandIn

TEXT = "😀 Aspirin causes ulcers. Lithium causes tremor."
ASPIRIN, ULCERS, TREMOR = ("Aspirin", "Drug"), ("ulcers", "Disease"), ("tremor", "Disease")
OURS = "http://recommender:5000/sesame"


def version(*spans, relations=()):
    return toy.document(TEXT, spans, relations)


def named(document, annotations):
    return {(document.text[a.begin : a.end], a.label) for a in annotations}


class Team:
    """A data folder, and a project whose entity recommender is ours."""

    def __init__(self, inception, folder):
        self.inception, self.store = inception, Store(folder)
        self.settings = Settings(data_dir=folder, token="sesame", **inception.settings)
        self.project = inception.add_project(1)
        self.project.recommend(f"{OURS}/team")

    def sync(self, *projects, **settings):
        connect = partial(Inception.from_settings, retries=0)
        return sync(self.store, self.settings.model_copy(update=settings), set(projects or [EVERY_PROJECT]), connect)

    def documents(self, layer=SPAN, owner="", project=1):
        task = self.store.tasks.find(TaskKey("personal" if owner else "team", project, layer, "label", owner))
        return self.store.documents(task)

    def learned(self, **task):
        """After a sync that went well: each document's spans, and whether it is complete."""
        self.sync()
        assert self.error() is None
        return {name: (named(d, d.spans), d.complete) for name, d in self.documents(**task).items()}

    def train(self, name, user, content, stage=Stage.IN_PROGRESS):
        task = self.store.tasks.register(TaskKey("team", 1, SPAN, "label"), Shape())
        self.store.copies.update(task.id, [Copy(CopyKey(name, user, stage), content)])

    def run_command(self, *arguments):
        settings = self.inception.settings | {"token": "sesame", "data_dir": str(self.store.folder)}
        environment = {f"WELT_{name.upper()}": value for name, value in settings.items()}
        return CliRunner(env=environment).invoke(welt, ["sync", *arguments])

    def error(self):
        return endpoint_status(self.store, "team")["sync"]["error"]


def open_team(samples, tmp_path):
    with StandIn(samples) as inception:
        yield Team(inception, tmp_path)
