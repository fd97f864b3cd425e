"""`welt demo` and its sample."""

import re
import subprocess

import requests

from recommender.dashboard.sample import load_sample
from recommender.folds import HELD_OUT_FOLD, get_fold
from recommender.store.folds import load_folds
from recommender.store.store import Store
from tests.client import wait_for
from tests.processes import WELT, environment, free_port
from trainer.nightly.gate import FEWEST_ANNOTATIONS


def test_the_sample_has_what_every_panel_needs(tmp_path):
    load_sample(store := Store(tmp_path))
    spans, relations = store.tasks.all()
    for task in (spans, relations):
        documents = store.documents(task)
        folds = load_folds(store.database, task, documents.values(), include_empty=True)
        held_out = [
            a for d in documents.values() if get_fold(d, folds) == HELD_OUT_FOLD for a in task.shape.annotations(d)
        ]
        assert len(held_out) >= FEWEST_ANNOTATIONS
        assert store.acceptance.by_label(task.id).keys() == {annotation.label for annotation in held_out}
        assert store.sightings.names(task.id).keys() > documents.keys()
    assert store.review_requests.all() == {run.task for run in store.runs.all_open()} == {spans.id, relations.id}


def test_the_demo_keeps_away_from_real_data_and_leaves_nothing(tiny_encoder, tmp_path):
    port, log, scratch = free_port(), tmp_path / "log", tmp_path / "scratch"
    scratch.mkdir()
    settings = environment(data_dir=tmp_path / "real", admin_token="real") | {"TMPDIR": str(scratch)}
    with log.open("wb") as out:
        process = subprocess.Popen(
            [WELT, "demo", f"--port={port}", f"--encoder={tiny_encoder}"], env=settings, stdout=out
        )
    try:
        token = wait_for(lambda: re.search(r"\b[0-9a-f]{32}\b", log.read_text()))[0]
        with requests.Session() as browser:
            page = browser.post(f"http://127.0.0.1:{port}/dashboard/sign-in", {"token": token}, timeout=120).text
        assert "This is a demo" in page
        assert "2 tasks" in page
    finally:
        process.terminate()
        process.wait(30)
    assert not (tmp_path / "real").exists()
    assert not list(scratch.glob("welt-demo-*"))
