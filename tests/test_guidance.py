"""`welt next`, `welt review` with its corrections, and `welt simulate`."""

import json

from msgspec.structs import replace

from recommender.documents import Annotation, Suggestion
from recommender.formats import write_jsonl
from recommender.store.store import Store
from tests import toy
from tests.client import Client, wait_for
from trainer.guidance.selection import rank_documents
from trainer.guidance.simulation import Curator, Outcome, Point


def test_ranks_by_uncertainty_and_then_by_variety():
    scores = {"zinc": 0.5, "iron": 0.7, "salt": 0.99}
    documents = [(name, toy.document(name.split()[0])) for name in ("salt", "zinc", "zinc again", "iron")]
    ranked = rank_documents(documents, lambda d: [Suggestion(Annotation((0, 4), "Drug"), scores[d.text], "")])
    assert [choice.name for choice in ranked] == ["zinc", "iron", "zinc again", "salt"]


def test_next_chooses_among_what_was_asked_about_or_given(server, project, tmp_path):
    client, taught = Client(server.url(), project), toy.corpus(8)
    client.train(taught)
    known, novel = "Here aspirin causes fever.", "Here zinc and iron cause bad gout or Cough."
    for number, text in enumerate([known, novel, taught[0].text], 50):
        client.predict(toy.document(text), number)
        (tmp_path / f"{number}.txt").write_text(text)
    wait_for(lambda: len(Store(server.folder).sightings.names(client.status()["id"])) == 3)

    def listed(*inputs):
        return [
            row["document"] for row in json.loads(server.welt("next", *inputs, "--project", project, "--json").stdout)
        ]

    assert listed() == ["document 51", "document 50"]
    assert listed(tmp_path) == ["51.txt", "50.txt"]


def test_a_flipped_label_is_listed_and_sent_as_a_correction_until_it_is_mended(server, project):
    client, documents = Client(server.url(), project), toy.corpus(24)
    right = documents[3]
    drug, *rest = right.spans
    documents[3] = replace(right, spans=(drug._replace(label="Disease"), *rest))
    client.train(documents)
    assert client.predict(documents[3], 3) == []

    row, *_ = json.loads(server.welt("review", "--project", project, "--json").stdout)
    assert (row["text"], row["label"], row["suggested"]) == (right.quote(drug.position), "Disease", "Drug")
    reply = client.post("predict", document=client.entry(3, documents[3])).json()["document"]
    assert reply.count('label_correction="true"') == 1
    assert [suggestion.annotation for suggestion in client.predict(documents[3], 3)] == [drug]
    assert client.predict(right, 3) == []


def test_the_simulated_curator_takes_the_lowest_scores_first(encoder):
    curator = Curator([replace(d, complete=True) for d in toy.corpus(20)], encoder, seed=0)
    rounds = curator.work("active learning")
    next(rounds)
    queue, seeded = curator.queue(), curator.decisions
    assert [s.score for _, s in queue] == sorted(s.score for _, s in queue)
    next(rounds)
    waiting = {(number, s.annotation) for number, s in curator.queue()}
    decided = {(number, s.annotation) for number, s in queue[: curator.decisions - seeded]}
    assert decided
    assert not decided & waiting


def test_effort_is_interpolated():
    outcome = Outcome(100, {"random order": [Point(10, 85), Point(30, 105)], "welt next": [Point(10, 90)]})
    assert (outcome.decisions_needed("random order"), outcome.decisions_needed("welt next")) == (20, None)


def test_simulate_plots_each_strategy(server, tmp_path):
    corpus, plot = tmp_path / "toy.jsonl", tmp_path / "plot.svg"
    write_jsonl(corpus, ((str(n), replace(d, complete=True)) for n, d in enumerate(toy.corpus(24))))
    rows = json.loads(server.welt("simulate", corpus, "--out", plot, "--budget", 60, "--json").stdout)
    assert [row["strategy"] for row in rows] == ["active learning", "welt next", "random order"]
    assert all(row["curve"][-1][1] > 80 and row["strategy"] in plot.read_text() for row in rows)
    assert ".png" in server.welt("simulate", corpus, "--out", "plot.txt").stderr
