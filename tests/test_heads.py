"""What every architecture must do, and what is particular to each."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from torch.nn.functional import cross_entropy, kl_div

from recommender.architectures import JOINT
from recommender.documents import Annotation, Document
from recommender.model.encoder.pretrained import Encoder
from recommender.model.folder import TrainedModel
from recommender.model.heads.batch import Passage
from recommender.model.published.card import READINGS, PublishedCard
from recommender.model.published.head import Span, read_words
from recommender.model.published.table import TableHead
from recommender.model.published.tags import BILOU, BIO, flatten, to_spans, to_tags
from recommender.model.units import AlignedUnits
from recommender.store.cache import scratch_cache
from recommender.tasks import Shape
from tests import toy
from trainer.checkpoint import Checkpoint
from trainer.fine_tuning import learn
from trainer.published.fitting import prepare_published
from trainer.published.table import cell_labels
from trainer.published.tagging import conner_loss
from trainer.recipe import recipe_for
from trainer.training import evaluate_model, train_model

DOCUMENTS = [replace(document, complete=True) for document in toy.corpus(3)]
DOCUMENTS.append(
    toy.document(
        "Here fever causes heparin.",
        [("fever", "Disease"), ("heparin", "Drug")],
        [("heparin", "fever", "treats")],
        complete=True,
    )
)
SHAPES = [Shape(), Shape(relational=True)]
QUICK = {"learning_rate": 3e-3, "head_learning_rate": 5e-3, "batch_size": 16}
EPOCHS = {"span": 20, "tagger": 100, "conner": 60, "spert": 250, "aspert": 150, "tablert-cnn": 90}


@pytest.fixture(scope="module", params=READINGS)
def trained(request, tiny_encoder, tmp_path_factory):
    recipe = recipe_for(request.param, encoder=str(tiny_encoder), epochs=EPOCHS[request.param], **QUICK)
    return train_model(DOCUMENTS, recipe, tmp_path_factory.mktemp("model"), dev=DOCUMENTS[:1])


def suggestions(model):
    return [
        model.suggest(shape.with_annotations(d, ()), shape).suggestions for shape in model.shapes for d in DOCUMENTS
    ]


def test_overfits_a_few_sentences(trained):
    scores = evaluate_model(trained, DOCUMENTS)
    assert scores.entities.micro.f1 == 100
    if trained.description.recipe["model"] in (*JOINT, "span"):
        assert scores.strict_relations.micro.f1 == 100
    else:
        assert scores.strict_relations is None


def test_predicts_the_same_when_loaded_and_batched_or_alone(trained):
    alone, batched = TrainedModel.load(trained.folder), TrainedModel.load(trained.folder)
    assert list(batched.annotate(DOCUMENTS)) == [next(alone.annotate([document])) for document in DOCUMENTS]
    for model in (alone, batched):
        for found, expected in zip(suggestions(model), suggestions(trained), strict=True):
            assert [s.annotation for s in found] == [s.annotation for s in expected]
            assert [s.score for s in found] == pytest.approx([s.score for s in expected], abs=0.02)


@pytest.mark.parametrize(
    "text", ["", " ", "\u200b", "Here aspirin causes fever " * 70, "x" * 3000, "🙂 aspirin\n\nfever"]
)
def test_copes_with_odd_texts(trained, text):
    (result,) = trained.annotate([toy.document(text)])
    assert all(0 <= span.begin < span.end <= len(text) for span in result.spans)
    assert {r.position[at : at + 2] for r in result.relations for at in (0, 2)} <= {s.position for s in result.spans}


@pytest.mark.parametrize("model", READINGS)
def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(model, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.fitting._FEWEST_STEPS", 1)
    recipe, cache, steps = recipe_for(model, encoder=str(tiny_encoder), epochs=2, batch_size=2), scratch_cache(), []

    def weights(**options):
        learned = learn(DOCUMENTS, SHAPES, recipe, cache, **options)
        modules = [learned.encoder, *(m.head for m in (learned.published, *learned.own) if m)]
        return torch.cat([weight.flatten() for module in modules for weight in module.parameters()])

    def stop(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        weights(checkpoint=Checkpoint(tmp_path / "state", seconds=0), on_step=stop)
    resumed = weights(checkpoint=Checkpoint(tmp_path / "state"), on_step=steps.append)
    assert torch.equal(resumed, weights(on_step=(all_steps := []).append))
    assert steps == all_steps[1:]


def prepared(model, tiny_encoder, documents=DOCUMENTS, **settings):
    recipe = recipe_for(model, **settings)
    return prepare_published(documents, Encoder(str(tiny_encoder), recipe.reading), recipe)


@pytest.mark.parametrize("model", list(READINGS)[1:])
def test_the_loss_holds_in_bfloat16(model, tiny_encoder):
    _, objective = prepared(model, tiny_encoder)
    objective.heads.eval()
    exact = objective.loss([0, 2, 3], np.random.default_rng(0))
    with torch.autocast("cpu", torch.bfloat16):
        halved = objective.loss([0, 2, 3], np.random.default_rng(0))
    halved.backward()
    assert halved.item() == pytest.approx(exact.item(), rel=0.05)
    assert all(weight.grad.isfinite().all() for weight in objective.heads.parameters())


@pytest.mark.parametrize("model", ["tagger", "spert", "tablert-cnn"])
def test_a_weighting_changes_the_loss(model, tiny_encoder):
    def loss(weighting):
        _, objective = prepared(model, tiny_encoder, weighting=weighting)
        return objective.loss([2, 3], np.random.default_rng(0)).item()

    names = (
        ["none", "welt", "ins", "isns", "ens"] + ["ner", "re"] * (model in JOINT) + ["pos-weight"] * (model == "spert")
    )
    assert len(set(map(loss, names))) == len(names)


def test_unread_and_disputed_sentences_teach_nothing(tiny_encoder):
    whole = DOCUMENTS[0]
    half = replace(whole, spans=whole.spans[:4], relations=(), complete=False)
    torn = replace(whole, disputed=whole.spans[-1:])
    for document in (half, torn):
        _, objective = prepared("spert", tiny_encoder, [document])
        assert max(e.passage.units.ends[e.passage.stop - 1] for e in objective.examples) == whole.sentences[-2][1]
        assert all((example.relations is None) == (document is half) for example in objective.examples)


def test_the_reverse_of_a_symmetric_relation_is_no_negative(tiny_encoder):
    for symmetric, expected in [((), 2), (("treats",), 1)]:
        _, objective = prepared("spert", tiny_encoder, DOCUMENTS[-1:], symmetric=symmetric)
        assert len(objective._sample_pairs(objective.examples[0], np.random.default_rng(0))) == expected


spans = st.lists(
    st.builds(lambda a, n, label: Span(a, a + n, label), st.integers(0, 11), st.integers(0, 3), st.integers(0, 2))
)


@given(spans, st.sampled_from([BIO, BILOU]))
def test_tags_give_back_the_longest_spans(spans, scheme):
    assert list(to_spans(to_tags(spans, 15, scheme).tolist(), [False] * 15, scheme)) == flatten(spans)
    assert not spans or max(s.last - s.first for s in flatten(spans)) == max(s.last - s.first for s in spans)


@given(st.lists(st.tuples(st.integers(0, 8), st.booleans())), st.sampled_from([BIO, BILOU]))
def test_any_tags_decode_to_spans_that_cover_them_once_within_sentences(words, scheme):
    tags, opens = [tag for tag, _ in words], [opening for _, opening in words]
    found = list(to_spans(tags, opens, scheme))
    assert [word for s in found for word in range(s.first, s.last + 1)] == [at for at, tag in enumerate(tags) if tag]
    assert not any(any(opens[span.first + 1 : span.last + 1]) for span in found)


def test_broken_tags_follow_each_scheme_s_rule():
    assert [s[:3] for s in to_spans([2, 2, 4, 0, 1, 1], [False] * 6, BIO)] == [
        (0, 1, 0),
        (2, 2, 1),
        (4, 4, 0),
        (5, 5, 0),
    ]
    assert [s[:3] for s in to_spans([1, 7, 2, 4], [False] * 4, BILOU)] == [(0, 1, 1), (2, 2, 0), (3, 3, 0)]


def test_the_table_s_first_layer_is_the_plain_convolution():
    head, vectors = TableHead(PublishedCard("tablert-cnn", ("A",), ("r",), width=6)).eval(), torch.randn(9, 6)
    for own, table in zip(vectors.split([5, 1, 3]), head.first_layer(vectors, [5, 1, 3]), strict=True):
        cells = torch.cat(torch.broadcast_tensors(own[:, None], own[None]), 2)
        assert torch.allclose(table, head.first(cells.permute(2, 0, 1)[None]), atol=1e-5)


def test_a_table_s_cells_hold_the_direction(tiny_encoder):
    spans = [("folic acid", "Drug"), ("rash", "Disease")]
    for relation, cell in [(("folic acid", "rash", "r"), 1), (("rash", "folic acid", "r"), 2)]:
        document = toy.document("folic acid and rash", spans, [relation], complete=True)
        table = cell_labels(prepared("tablert-cnn", tiny_encoder, [document])[1].examples[0]).reshape(4, 4)
        assert table[np.triu_indices(4, 1)].tolist() == [0, 0, cell, 0, cell, 0]


def test_attention_features_follow_the_formula_whatever_the_batch(tiny_encoder):
    encoder = Encoder(str(tiny_encoder), READINGS["aspert"])
    with torch.no_grad():
        for layer in encoder.transformer.encoder.layer:  # Random weights spread attention evenly.
            layer.attention.self.query.weight *= 500
    units = AlignedUnits(
        toy.document("Here aspirin causes fever. We wrote it down and the ward was quiet."), "tokens", encoder
    )
    words = read_words(encoder, [Passage(units, *block) for block in units.blocks(1)])
    ids = torch.tensor([[2, *units.pieces.windows[0], 3]])
    shares = torch.cat(encoder.transformer(ids, output_attentions=True).attentions, 1)[0]
    expected = (shares * (shares > 0.5)).sum(2).T[1:-1] / ids.numel() ** 2
    assert expected.any()
    assert torch.allclose(words.pieces[: len(expected), -4:], expected, atol=1e-5)


def test_conner_s_loss_refines_only_uncertain_entity_words():
    logits, refining = (
        torch.tensor([[0.0, 0, 0], [0, 9, 0], [0, 0, 0]]),
        torch.tensor([[0.0, 1, 0], [1, 0, 0], [0, 0, 2]]),
    )
    tags, main, second = torch.tensor([0, 1, 2]), logits.log_softmax(1), refining.log_softmax(1)
    refined = logits + torch.tensor([[0], [0], [1]]) * second.exp()
    divergence = sum(kl_div(a, b, log_target=True, reduction="sum") for a, b in [(main, second), (second, main)]) / 2
    expected = cross_entropy(refined, tags) - 0.1 * (second[1, 1] + second[2, 2]) / 3 + 0.001 * divergence
    assert math.isclose(
        conner_loss(logits, refining, tags, torch.ones(3), recipe_for("conner")), expected, rel_tol=1e-5
    )


def test_a_span_inside_a_token_is_widened_and_an_empty_one_skipped(tiny_encoder):
    spans = (Annotation((0, 0), "Drug"), Annotation((6, 9), "Drug"))
    document = Document("Here aspirin", ((0, 12),), ((0, 4), (5, 12)), spans, complete=True)
    assert prepared("tagger", tiny_encoder, [document])[1].examples[0].spans == [Span(1, 1, 0)]


def test_an_entity_across_a_sentence_end_is_not_taught_as_nothing(tiny_encoder):
    document = toy.document(
        "We saw St. Louis go. Here aspirin.", [("St. Louis", "X"), ("aspirin", "Drug")], complete=True
    )
    document = replace(document, sentences=((0, 10), (11, 20), (21, 34)))
    assert [e.spans for e in prepared("tagger", tiny_encoder, [document])[1].examples] == [[Span(1, 1, 0)]]


@pytest.mark.parametrize("weighting", ["welt", "ins", "welt-pos-weight"])
def test_weighting_does_not_shift_spert_decision_rule(tiny_encoder, weighting):
    """A head of biases alone learns the class frequencies, which is what its argmax and threshold assume."""

    def fit_biases(name):
        model, objective = prepared("spert", tiny_encoder, weighting=name)
        objective.encoder.requires_grad_(False)
        layers = model.head.spans[-1], model.head.pairs[-1]
        for layer in layers:
            torch.nn.init.zeros_(layer.weight)
        optimizer = torch.optim.LBFGS([layer.bias for layer in layers], max_iter=60, line_search_fn="strong_wolfe")

        def compute_loss():
            optimizer.zero_grad()
            loss = objective.loss(range(len(objective.sizes)), np.random.default_rng(0))
            loss.backward()
            return loss

        optimizer.step(compute_loss)
        return torch.cat([layers[0].bias.softmax(0), layers[1].bias.sigmoid()]).tolist()

    assert fit_biases(weighting) == pytest.approx(fit_biases("none"), rel=0.05)


@pytest.mark.parametrize("model", ["spert", "tablert-cnn"])
def test_weighting_keeps_scale_of_joint_loss(model, tiny_encoder):
    objectives = (prepared(model, tiny_encoder, weighting=name)[1] for name in ("none", "welt"))
    unweighted, weighted = (o.loss(range(len(o.sizes)), np.random.default_rng(0)).item() for o in objectives)
    assert 0.9 * unweighted < weighted < 2 * unweighted
