"""A data folder with its commands and routes, all in the test's own process."""

import sqlite3
import zlib
from contextlib import closing

from click.testing import CliRunner

from recommender.cli import welt
from recommender.model.weights import weights_to_bytes
from recommender.predictor import Predictor
from recommender.server.app import create_app
from recommender.settings import Settings
from recommender.store.copies import Copy, CopyKey, Stage
from recommender.store.files import write_atomically
from recommender.store.runs import RunState
from recommender.store.store import Store
from recommender.store.tasks import ServingModel
from recommender.tasks import Shape, TaskKey
from tests import toy
from tests.client import Client

WORD = "Zorbexin"
PRIVATE = toy.document(f"Here {WORD} causes fever.", [(WORD, "Drug"), ("fever", "Disease")])
SENDER = Client("", project=1)


def train_body(documents):
    return SENDER.body(documents=[SENDER.entry(number, document) for number, document in enumerate(documents)])


def run(folder, *arguments, answer=None, code=0):
    result = CliRunner().invoke(welt, [*map(str, arguments), "--data-dir", str(folder)], answer, catch_exceptions=False)
    assert code in (None, result.exit_code), result.output
    return result


def http_client(folder, **settings):
    """Returns the store behind it too."""
    store, settings = Store(folder), Settings(data_dir=folder, **settings)
    return create_app(settings, store, Predictor(store, settings), lambda: None).test_client(), store


def teach(store, documents, project=1, annotator="anna", endpoint="team", first=0):
    owner = annotator if endpoint.startswith("personal") else ""
    task = store.tasks.register(TaskKey(endpoint, project, "custom.Span", "label", owner), Shape())
    keys = (CopyKey(str(first + n), annotator, Stage.IN_PROGRESS) for n in range(len(documents)))
    store.copies.update(task.id, map(Copy, keys, documents))
    return store.tasks.get(task.id)


def write(path, content):
    with write_atomically(path) as file:
        file.write(content)


def publish(store, task, head=b"head", encoder=b"encoder"):
    """A promoted run and a head over its encoder, whose files hold these bytes."""
    store.tasks.request_update(task.id)
    store.runs.request(lambda other: other.id == task.id, force=True)
    nightly = store.runs.claim(store.runs.latest(task.id).id, 0, "tiny")
    write(store.tuned_encoder_path(task.id, nightly.id), weights_to_bytes({}, content=encoder.decode()))
    store.runs.report(nightly, RunState.PROMOTED, "Better.")
    task = store.tasks.get(task.id)
    write(store.model_path(task.id, task.last_version + 1), weights_to_bytes({}, content=head.decode()))
    store.tasks.publish(task, model := ServingModel(task.last_version + 1, "tiny", nightly.id, {"Drug": 1}))
    store.prune_models(task.id, [model], versions=1)
    return store.tasks.get(task.id)


def contents(folder):
    """The rows, and the files that a backup must bring back."""
    with closing(sqlite3.connect(folder / "welt.sqlite")) as database:
        # The time of the last request is noted in the background, at any moment.
        # A restore advances the id sequences.
        skipped = ('INSERT INTO "calls"', 'INSERT INTO "sqlite_sequence"')
        rows = sorted(row for row in database.iterdump() if not row.startswith(skipped))
    paths = [*folder.glob("models/**/[!.]*"), *folder.glob("secrets/[!.]*"), *folder.glob("welt.toml")]
    return rows, {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.is_file()}


def open_to_others(folder):
    return [path for path in [folder, *folder.rglob("*")] if path.stat().st_mode & 0o077]


def files_holding(folder, word):
    """Searches every byte, and whatever inflates from any place where a stored document could begin."""

    def holds(data):
        found, start = word.lower().encode() in data.lower(), data.find(b"\x78\x01")
        while start >= 0 and not found:
            found, start = word.encode() in _inflate(data[start : start + 4096]), data.find(b"\x78\x01", start + 1)
        return found

    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and holds(path.read_bytes())}


def _inflate(data):
    """As much as there is, since a deleted row may be partly overwritten."""
    inflater, inflated = zlib.decompressobj(), b""
    try:
        for at in range(0, len(data), 16):
            inflated += inflater.decompress(data[at : at + 16])
    except zlib.error:
        pass
    return inflated
