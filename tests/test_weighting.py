import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot

from recommender.errors import WeltError
from trainer.recipe import recipe_for
from trainer.weighting import class_weights, relation_loss, relation_weights, weighted_cross_entropy


@pytest.mark.parametrize(
    ("counts", "weights"),
    [
        ([1, 4, 100], [0.4235, 0.4116, 0.1650]),
        ([4_262_718, 389_892, 1_215_981], [0.2167, 0.4192, 0.3641]),
        ([100, 4940, 333, 500], [0.3000, 0.1316, 0.2883, 0.2802]),
        ([1, 0, 4, 100], [0.4235, 0, 0.4116, 0.1650]),
    ],
)
def test_welt_weights(counts, weights):
    assert class_weights(counts, "welt").tolist() == pytest.approx(weights, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "ratios"),
    [("ins", [1, 0.25, 0.01]), ("isns", [1, 0.5, 0.1]), ("ens", [1, 0.2908, 0.1]), ("ENS:0.5", [1, 0.5333, 0.5])],
)
def test_the_other_schemes_sum_to_one_and_skip_an_absent_class(name, ratios):
    weights = recipe_for("tagger", weighting=name).weights.of_entities([1, 4, 100, 0])
    assert (weights / weights[0]).tolist() == pytest.approx([*ratios, 0], abs=1e-4)
    assert float(weights.sum()) == pytest.approx(1)


def test_the_relation_weight_and_its_two_losses():
    weights = relation_weights([100, 20, 300], [(333 + 500) / 5873, (100 + 4940) / 5873, 2 * 333 / 5873])
    assert weights.tolist() == pytest.approx([0.3273, 0.3296, 0.3431], abs=1e-4)
    logits, targets = torch.tensor([[0.8, 0.3, 0.1]]).logit(), torch.tensor([[1.0, 0, 0]])
    losses = [
        relation_loss(logits, targets, torch.ones(3), positives_only=False),
        relation_loss(logits, targets, weights, positives_only=False),
        relation_loss(logits, targets, weights, positives_only=True),
    ]
    assert list(map(float, losses)) == pytest.approx([0.2284, 0.0756, 0.1784], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "entities", "relations"),
    [("none", 0, 0), ("ner", 1, 0), ("re", 0, 1), ("nere", 1, 1), ("pos-weight", 0, 1), ("ins-ner", 1, 0)],
)
def test_each_variant_weights_its_own_loss(name, entities, relations):
    weights = recipe_for("spert", weighting=name).weights
    assert (weights.of_entities([9, 1]).tolist() != [1, 1]) == entities
    assert (weights.of_relations([9, 1], [0.5, 0.5]).tolist() != [1, 1]) == relations


@pytest.mark.parametrize(
    ("model", "name", "message"),
    [
        ("span", "wlet", "choose none, welt"),
        ("span", "ens:1", "no weighting"),
        ("span", "ins:0.5", "no weighting"),
        ("tagger", "re", "does not learn"),
        ("tablert-cnn", "pos-weight", "sigmoid"),
    ],
)
def test_a_weighting_that_cannot_apply_is_refused(model, name, message):
    with pytest.raises(WeltError, match=message):
        recipe_for(model, weighting=name)


def test_the_loss_is_torchs_weighted_mean():
    logits, gold = torch.tensor([[0.5, 0.5], [0.1, 0.9]]).log(), torch.tensor([0, 1])
    weights = torch.tensor([0.4235, 0.1650])
    loss = weighted_cross_entropy(logits, one_hot(gold).float(), weights[gold])
    assert loss.item() == pytest.approx(0.5284, abs=1e-4)
    assert loss.item() == pytest.approx(cross_entropy(logits, gold, weights).item())


def test_a_rejection_costs_only_the_probability_of_what_it_rules_out():
    logits = torch.tensor([[0.1, 0.2, 0.7]]).log()
    loss = weighted_cross_entropy(logits, torch.tensor([[1.0, 0.0, 1.0]]), torch.ones(1))
    assert loss.exp().item() == pytest.approx(1 / 0.8)
