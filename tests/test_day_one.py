import json
import shutil

import pytest
import torch
from click.testing import CliRunner
from msgspec.structs import replace
from transformers import AutoModelForTokenClassification, AutoTokenizer

from recommender.cli import welt
from recommender.day_one.blending import TermVerdicts, blend
from recommender.day_one.labels import translate
from recommender.day_one.point import FADED_AT, StartingPoint
from recommender.day_one.tagger import Tagger
from recommender.day_one.terms import TermList
from recommender.documents import Annotation, Document, Suggestion
from recommender.errors import WeltError
from recommender.formats.vocabulary import read_terms
from recommender.predictor import Predictor
from recommender.settings import load_settings
from recommender.store.cache import BlobCache
from recommender.store.store import Store
from recommender.tasks import Shape
from tests import toy
from tests.client import RELATION, SPAN, Client

TEXT = "Here Aspirin causes acute liver injury. We saw COVID-19."
TERMS = [("aspirin", "Drug"), ("liver", "Organ"), ("acute liver injury", "Disease"), ("COVID-19", "Disease")]
LISTED = {("Aspirin", "Drug"), ("acute liver injury", "Disease"), ("COVID-19", "Disease")}


def named(text, suggestions):
    return {(text[s.annotation.begin : s.annotation.end], s.annotation.label) for s in suggestions}


def start(folder, project, *arguments, layer=SPAN):
    task = ["--data-dir", folder, "--project", project, "--layer", layer, "--feature", "label"]
    return CliRunner().invoke(welt, ["start-from", *map(str, [*task, *arguments])], catch_exceptions=False)


def blended(document, own=(), taught=(), shape=Shape(), **options):  # noqa: B008
    offered, point = TermList(TERMS).suggest(document).suggestions, StartingPoint("terms", "a list")
    found = blend(
        list(own), offered, document, shape, point=point, trust=0.9, verdicts=TermVerdicts(taught, shape), **options
    )
    return named(document.text, found)


@pytest.fixture
def terms(tmp_path):
    (path := tmp_path / "terms.tsv").write_text("".join(f"{term}\t{label}\n" for term, label in TERMS))
    return path


@pytest.fixture(scope="module")
def tagger(tiny_encoder, tmp_path_factory):
    """The folder of a model that takes 28 pieces at once, and tags each by what it is, wherever it stands."""
    tags = ["O", "B-CHEM", "I-CHEM", "B-disease"]
    known = {"aspirin": "B-CHEM", "folic": "B-CHEM", "acid": "I-CHEM", "fever": "B-disease"}
    tokenizer = AutoTokenizer.from_pretrained(tiny_encoder, model_max_length=28)
    model = AutoModelForTokenClassification.from_pretrained(tiny_encoder, id2label=dict(enumerate(tags)))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("LayerNorm.weight" in name)
        for piece, number in tokenizer.get_vocab().items():
            model.get_input_embeddings().weight[number, tags.index(known.get(piece, "O"))] = 1
        model.classifier.weight[:, : len(tags)] = torch.eye(len(tags))
    for part in (model, tokenizer):
        part.save_pretrained(folder := tmp_path_factory.getbasetemp() / "tagger")
    return folder


def test_a_term_list_serves_at_once_fades_and_can_be_removed(server, project, terms):
    client, document = Client(server.url(), project), toy.document("Here COVID-19 treats Zyx.")
    terms.write_text("zyx\tDrug\n")
    assert start(server.folder, project, "--terms", terms).exit_code == 0
    (first,) = client.predict(document)
    assert named(document.text, [first]) == {("Zyx", "Drug")}
    assert "terms.tsv" in first.explanation and "entropy" in first.explanation and 0.5 < first.score < 1
    status = client.status()
    assert (status["silent"], status["starting_point"]["kind"]) == (None, "terms")

    # The task's own model has never seen this label, so only the list can suggest it.
    terms.write_text("here\tPlace\n")
    start(server.folder, project, "--terms", terms)

    def scores():
        return [
            s.score for s in client.predict(toy.document("Here aspirin causes fever.")) if s.annotation.label == "Place"
        ]

    client.train(toy.corpus(6))
    (score,) = scores()
    assert score < first.score
    client.train(toy.corpus(FADED_AT // 6 + 1))
    assert (scores(), client.status()["starting_point"]["trust"]) == ([], 0)
    assert "too many" in start(server.folder, project, "--terms", terms).output
    assert start(server.folder, project, "--remove").exit_code == 0
    assert client.status()["starting_point"] is None


def test_a_model_is_mapped_to_the_tagset(server, project, tagger):
    result = start(server.folder, project, "--model", tagger, "--map", "chem=Drug")
    assert "CHEM as Drug" in result.output
    client, document = Client(server.url(), project), toy.document("Here folic acid treats fever.")
    assert named(document.text, client.predict(document)) == {("folic acid", "Drug")}
    tagsets = [{"tags": [{"tag": "Disease"}], "targets": [{"type": SPAN, "feature": "label"}]}]
    assert named(document.text, client.predict(document, tagsets=tagsets)) == {("fever", "Disease")}


@pytest.mark.parametrize(("layer", "label"), [(SPAN, "Drug"), (RELATION, "causes")])
def test_another_tasks_model_is_lent_only_on_request_and_outlives_it(server, project, layer, label):
    lender, borrower = Client(server.url(), project, layer), Client(server.url(), project + 10**6, layer)
    lender.train(toy.corpus(20))
    shape, (truth,) = Shape(relational=layer == RELATION), toy.corpus(1, seed=1, sentences=8)
    blank = shape.with_annotations(replace(truth, relations=()), ())
    expected = {Annotation(s.annotation.position, "New") for s in lender.predict(blank) if s.annotation.label == label}
    assert expected and borrower.predict(blank) == []

    arguments = "--task", lender.status()["id"], "--map", f"{label}=New"
    assert "itself" in start(server.folder, project, *arguments, layer=layer).output
    assert start(server.folder, borrower.project, *arguments, layer=layer).exit_code == 0
    lender.train([blank])
    assert lender.predict(blank) == []
    assert {s.annotation for s in borrower.predict(blank)} == expected


def test_a_new_predictor_finds_the_starting_point_and_reports_its_loss(tmp_path, tagger):
    (data_directory := tmp_path / "data").mkdir()
    start(data_directory, 1, "--model", copy := shutil.copytree(tagger, tmp_path / "copy"))
    store, document = Store(data_directory), toy.document("Here aspirin.")

    def restart_and_suggest():
        predictor = Predictor(store, load_settings(data_dir=data_directory))
        return predictor.suggest(store.tasks.get(1), document).suggestions

    store.prune_models(1, keep=[], versions=3)
    assert named(document.text, restart_and_suggest()) == {("aspirin", "CHEM")}
    (copy / "model.safetensors").write_text("cut short")
    with pytest.raises(WeltError, match="starting point could not be loaded"):
        restart_and_suggest()


def test_a_long_text_is_read_whole_within_the_deadline_and_then_from_the_cache(tagger, tmp_path):
    document = toy.document("Here aspirin treats Xyzzy. " * 100 + "aspirin and " * 200)
    loaded, cache = Tagger(str(tagger), "id"), BlobCache(tmp_path / "cache", 16)
    clock = iter([False])
    hurried = loaded.suggest(document, cache, lambda: next(clock, True))
    assert not hurried.complete and 0 < len(hurried.suggestions) < 100
    whole = loaded.suggest(document, cache, lambda: False)
    assert (len(whole.suggestions), named(document.text, whole.suggestions)) == (300, {("aspirin", "CHEM")})
    assert loaded.suggest(document, cache, lambda: True) == whole


def test_a_models_own_code_is_not_run(tmp_path):
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "code.Config", "AutoModelForTokenClassification": "code.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(WeltError, match="own code"):
        Tagger(str(tmp_path), "id")
    assert not (tmp_path / "ran").exists()


def test_the_projects_annotations_rejections_and_model_win():
    document = toy.document(TEXT)
    assert blended(document) == LISTED
    assert blended(toy.document(TEXT, [("injury", "Harm"), ("Aspirin", ""), ("COVID-19", "Virus")])) == {
        ("Aspirin", "Drug"),
        ("liver", "Organ"),
    }
    own = Suggestion(Annotation(toy.offsets(TEXT, "liver injury"), "Harm"), 0.4, "")
    assert blended(document, [own]) == LISTED - {("acute liver injury", "Disease")} | {("liver injury", "Harm")}
    rejection = Document("Take aspirin.", (), (), rejected=(Annotation((5, 12), "Drug"),))
    taught = [rejection, toy.document("COVID-19 spread.", [("COVID-19", "Virus")])]
    assert blended(document, taught=taught) == {("acute liver injury", "Disease")}


def test_anchoring_is_respected():
    document = toy.document(TEXT)
    assert blended(document, shape=Shape(anchoring="singleToken")) == {("Aspirin", "Drug"), ("liver", "Organ")}
    assert ("We saw COVID-19.", "Disease") in blended(document, shape=Shape(anchoring="sentences"))
    joined = replace(toy.document("aspirin-like COVID-19"), tokens=((0, 12), (13, 21)))
    assert blended(joined) == {("COVID-19", "Disease")}
    assert blended(joined, shape=Shape(anchoring="characters")) == {("aspirin", "Drug"), ("COVID-19", "Disease")}


def test_labels_translate():
    labels = ["PER", "LOC", "MISC"]
    assert translate(labels, {"MISC": ""}, ["Loc"]) == {"PER": "PER", "LOC": "Loc"}
    assert translate(labels, {"PER": "peop"}, ["Peop", "Loc"]) == {"PER": "Peop", "LOC": "Loc"}


@pytest.mark.parametrize("table", ["folic acid,Drug\n", "Our list\nType;Note;Term\nDrug;B9;folic acid\n"])
def test_term_lists_are_read_as_spreadsheets_save_them(tmp_path, table):
    (tmp_path / "terms.csv").write_text(table)
    assert read_terms(tmp_path / "terms.csv") == [("folic acid", "Drug")]


def test_bad_input_is_refused_with_the_choices_and_starts_no_task(tmp_path, terms, tiny_encoder):
    (bare := tmp_path / "bare.txt").write_text("aspirin\n")
    (tmp_path / "data").mkdir()
    for arguments, message in [
        (["--terms", terms, "--map", "Gene=X"], "Disease, Drug, Organ"),
        (["--terms", terms, "--map", "Drug=", "--map", "Organ=", "--map", "Disease="], "No label is left"),
        (["--terms", terms, "--map", "Drug"], "FROM=TO"),
        (["--terms", terms, "--map", "Drug=A", "--map", "drug=B"], "twice"),
        (["--terms", bare], "Line 1 lacks a term or a label"),
        (["--terms", terms, "--task", 1], "one of"),
        (["--model", tiny_encoder], "not trained for token classification"),
        (["--task", 7], "no task 7"),
        (["--remove"], "No task has a starting point"),
    ]:
        result = start(tmp_path / "data", 1, *arguments)
        assert result.exit_code != 0 and message in result.output
    assert Store(tmp_path / "data").tasks.all() == []
