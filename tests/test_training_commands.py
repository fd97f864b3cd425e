"""welt train, predict, evaluate, compare and start-from, as a lead would run them."""

import json
import shutil
import subprocess

import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from redis import Redis
from rq import Worker

from recommender.cli import welt
from recommender.formats import read_documents, write_jsonl
from recommender.formats.splits import Corpus
from recommender.jobs import COMPARISON_QUEUE, connect_queue
from recommender.store.records import digest
from tests import toy
from tests.client import RELATION, SPAN, Client, wait_for
from tests.processes import WELT, environment, free_port
from trainer.measures.intervals import estimate, summarise

TEST = [replace(document, complete=True) for document in toy.corpus(5, seed=2)]


def run(*arguments, **options):
    return CliRunner().invoke(welt, list(map(str, arguments)), catch_exceptions=False, **options)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for name, documents in {"train": toy.corpus(20), "dev": toy.corpus(4, seed=1), "test": TEST}.items():
        write_jsonl(folder / f"{name}.jsonl.gz", ((str(n), replace(d, complete=True)) for n, d in enumerate(documents)))
    return folder


@pytest.fixture(scope="module")
def training(corpus, tiny_encoder):
    rates = "--learning-rate", 3e-3, "--head-learning-rate", 3e-3, "--batch-size", 8
    return "train", corpus, "--model", "spert", "--weighting", "none", "--encoder", tiny_encoder, "--epochs", 80, *rates


@pytest.fixture(scope="module")
def folder(training, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "spert"
    assert "100%" in run(*training, "--out", folder).stderr
    return folder


def test_evaluates_on_the_test_split(folder, corpus, tmp_path):
    scores = json.loads(run("evaluate", folder, corpus, "--json", "--html", tmp_path / "report.html").stdout)
    assert (scores["documents"], scores["entities"]["micro"]["f1"], scores["strict_relations"]["micro"]["f1"]) == (
        5,
        100,
        100,
    )
    assert "Disease" in (tmp_path / "report.html").read_text()
    assert "Disease" in run("evaluate", folder, corpus / "dev.jsonl.gz").stdout


@pytest.mark.parametrize("digest_format", ["current", "exact text"])
def test_training_documents_are_scored_only_on_request(folder, corpus, tmp_path, caplog, digest_format):
    folder, train = shutil.copytree(folder, tmp_path / "model"), list(Corpus(corpus).read("train"))
    if digest_format == "exact text":
        (folder / "training-digests.json").write_text(json.dumps([digest(document.text) for document in train]))
    write_jsonl(mixed_path := tmp_path / "mixed.jsonl", ((str(n), d) for n, d in enumerate(train[:3] + TEST)))
    assert json.loads(run("evaluate", folder, mixed_path, "--json").stdout)["documents"] == 5
    assert "Excluded 3 document(s)" in caplog.text
    assert json.loads(run("evaluate", folder, mixed_path, "--json", "--include-training").stdout)["documents"] == 8
    assert "include 3 document(s)" in caplog.text
    result = run("evaluate", folder, corpus, "--split", "train")
    assert (result.exit_code, result.stdout, "trained on all 20" in result.stderr) == (1, "", True)


def test_unchanged_predictions_are_not_gold(folder, corpus, tmp_path):
    run("predict", folder, corpus / "test.jsonl.gz", "--out", tmp_path / "out.jsonl")
    for arguments in (("evaluate", folder), ("train", "--out", tmp_path / "model")):
        result = run(*arguments, tmp_path / "out.jsonl")
        assert (result.exit_code, "unchecked output of `welt predict`" in result.stderr) == (1, True)


def test_a_corpus_with_other_labels_is_not_scored_as_zero(folder, tmp_path):
    (tmp_path / "a.conll").write_text("Here O\nfever B-D005334\n")
    result = run("evaluate", folder, tmp_path / "a.conll")
    assert (result.exit_code, "none of the model's labels" in result.stderr) == (1, True)


def test_predicts_the_corpus_format_and_xmi(folder, corpus, tmp_path):
    run("predict", folder, corpus / "test.jsonl.gz", "--out", tmp_path / "out.jsonl")
    assert [document for _, document in read_documents(tmp_path / "out.jsonl")] == TEST
    (tmp_path / "note.txt").write_text(TEST[0].text)
    run("predict", folder, tmp_path / "note.txt", "--out", tmp_path / "xmi")
    ((_, document),) = read_documents(tmp_path / "xmi", "custom.Relation", "label")
    assert (document.spans, document.relations) == (TEST[0].spans, TEST[0].relations)


def test_a_task_starts_from_the_folder_s_entities_or_relations(folder, server, project):
    for relational in (False, True):
        client = Client(server.url(), project, RELATION if relational else SPAN)
        chosen = "--project", project, "--layer", client.layer, "--feature", "label", "--data-dir", server.folder
        assert run("start-from", "--model", folder, *["--relations"] * relational, *chosen).exit_code == 0
        question = replace(TEST[0], relations=(), spans=TEST[0].spans * relational)
        expected = TEST[0].relations if relational else TEST[0].spans
        assert tuple(sorted(suggestion.annotation for suggestion in client.predict(question))) == expected


def test_never_overwrites_another_run(folder, training, corpus):
    before = {path: path.stat().st_mtime_ns for path in folder.glob("[!.]*")}
    assert run(*training, "--out", folder).exit_code == 0
    assert "other data or settings" in run(*training, "--seed", 1, "--out", folder).stderr
    assert "other files" in run(*training, "--out", corpus).stderr
    assert {path: path.stat().st_mtime_ns for path in folder.glob("[!.]*")} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--epochs", 0], "epochs"),
        (["--set", "negativs=3"], "negativs"),
        (["--weighting", "wlet"], "choose none, welt"),
        (["--symmetric", "likes"], "No relation is labelled 'likes'"),
    ],
)
def test_a_wrong_setting_is_named(training, tmp_path, arguments, message):
    result = run(*training, *arguments, "--out", tmp_path / "model")
    assert (result.exit_code, message in result.stderr) == (1, True)


def test_a_damaged_or_unfinished_folder_is_named(folder, corpus, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "encoder.safetensors").write_bytes(b"broken")
    assert "encoder.safetensors is damaged" in run("evaluate", copy, corpus).stderr
    (copy / "welt-model.json").unlink()
    assert "no finished model" in run("predict", copy, corpus / "dev.jsonl.gz", "--out", tmp_path / "o.jsonl").stderr


def test_intervals_follow_student_and_gains_are_paired():
    assert (estimate([1, 2, 3]).mean, estimate([1, 2, 3]).margin) == (2, 2.48)
    rows = {"base": [10, 20, 30], "steady": [11, 21.1, 31], "noisy": [15, 18, 33], "less": [9, 19, 29.1]}
    summary = summarise({name: [{"f1": value} for value in values] for name, values in rows.items()})
    assert [row["f1"].verdict for row in summary.values()] == [None, "better", "no clear difference", "worse"]


def test_a_worker_compares_as_this_process_does_and_results_are_kept(
    corpus, tiny_encoder, tmp_path, program, started, monkeypatch
):
    command = "compare", corpus, "--model", "tagger", "--encoder", tiny_encoder, "--frozen", "--epochs", 2, "--json"
    command += "--weighting", "ins", "--seeds", 2
    local = json.loads(run(*command, "--weighting", "none", "--out", tmp_path).stdout)
    assert local["tagger none"]["entities micro"]["seeds"] != local["tagger ins"]["entities micro"]["seeds"]

    monkeypatch.setattr("trainer.comparing.train_model", None)  # From here on, this process cannot train.
    assert json.loads(run(*command, "--weighting", "none", "--out", tmp_path).stdout) == local
    url = f"redis://127.0.0.1:{(port := free_port())}"
    started(program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", stdout=subprocess.DEVNULL)
    started(WELT, "worker", "--compare-only", env=environment(redis_url=url, data_dir=tmp_path / "none"))
    wait_for(lambda: subprocess.run(["redis-cli", "-p", str(port), "ping"], capture_output=True).returncode == 0)
    wait_for(lambda: Worker.count(queue=connect_queue(url, COMPARISON_QUEUE)))
    assert json.loads(run(*command, env={"WELT_REDIS_URL": url}).stdout) == {"tagger ins": local["tagger ins"]}
    assert Redis.from_url(url).keys("welt:corpus:*") == []


def test_a_corpus_without_splits_is_scored_on_what_was_set_aside(corpus, tiny_encoder, tmp_path):
    run(
        "train",
        corpus / "train.jsonl.gz",
        "--model",
        "tagger",
        "--encoder",
        tiny_encoder,
        "--epochs",
        1,
        "--out",
        tmp_path,
    )
    trained = json.loads((tmp_path / "welt-model.json").read_text())["documents"]
    assert (
        0
        < json.loads(run("evaluate", tmp_path, corpus / "train.jsonl.gz", "--json").stdout)["documents"]
        == 20 - trained
    )


def test_a_split_may_have_several_files(corpus, tmp_path):
    for name in ("train.1.jsonl.gz", "Train-00001-of-00002.jsonl.gz", "training-notes.jsonl.gz"):
        shutil.copy(corpus / "test.jsonl.gz", tmp_path / name)
    shutil.copy(corpus / "dev.jsonl.gz", tmp_path / "valid.jsonl.gz")
    assert Corpus(tmp_path).train_and_dev() == (TEST * 2, list(Corpus(corpus).read("dev")))
