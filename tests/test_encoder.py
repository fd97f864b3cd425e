import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recommender.errors import WeltError
from recommender.model.encoder.int8 import Int8Linear, int8_available
from recommender.model.encoder.precision import Precision, lower, run
from recommender.model.encoder.pretrained import Encoder
from recommender.model.encoder.reading import Reading
from recommender.model.encoder.tuned import load_frozen
from recommender.model.units import AlignedUnits
from recommender.store.cache import BlobCache
from tests import toy
from trainer.language import ENGLISH_ENCODER, MULTILINGUAL_ENCODER, default_encoder


@given(st.lists(st.integers(1, 600), max_size=8))
def test_windows_hold_every_word_once_and_fit(encoder, lengths):
    document = toy.document("\n".join(" ".join(["fever"] * length) for length in lengths))
    units = AlignedUnits(document, "tokens", encoder)
    assert all(0 < len(window) <= Reading().window for window in units.pieces.windows)
    assert sum(map(len, units.pieces.windows)) == sum(lengths)
    assert units.first_piece.tolist() == list(range(sum(lengths)))
    assert [unit for first, stop in units.blocks(1) for unit in range(first, stop)] == list(range(sum(lengths)))


def test_the_frozen_encoder_agrees_with_the_reference_batched_or_alone(tiny_encoder, encoder):
    reference = Encoder(str(tiny_encoder))
    windows = [AlignedUnits(d, "tokens", encoder).pieces.windows[0] for d in toy.corpus(6, seed=77)]
    for window, batched in zip(windows, encoder.encode(windows), strict=True):
        (exact,) = reference.encode([window])
        assert torch.cosine_similarity(batched, exact).min() > 0.999


@pytest.mark.skipif(not int8_available(), reason="needs an x86 processor")
@torch.no_grad()
def test_int8_copes_with_outsized_channels():
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(256, 64), torch.randn(200, 256)
    inputs[:, 0] += 100
    quantised = Int8Linear(linear, inputs[:100])
    error = quantised(inputs[100:]) - linear(inputs[100:])
    assert error.std() < 0.03 * linear(inputs).std(0).mean()
    assert torch.equal(quantised(inputs[:1]), quantised(inputs)[:1])


@pytest.mark.parametrize("wanted", [Precision.HALF, *[Precision.INT8] * int8_available()])
def test_an_inexact_precision_gives_way_to_the_reference(tiny_encoder, monkeypatch, wanted):
    assert lower(Encoder(str(tiny_encoder)), wanted) == wanted
    encoder, windows = Encoder(str(tiny_encoder)), [(5, 6, 7)]
    (exact,) = run(encoder, Precision.FULL, windows)
    monkeypatch.setattr("recommender.model.encoder.precision._LEAST_AGREEMENT", 1.1)
    assert lower(encoder, wanted) == Precision.FULL
    assert torch.equal(run(encoder, Precision.FULL, windows)[0], exact)


def test_an_encoder_that_cannot_be_loaded_is_named(tmp_path):
    with pytest.raises(WeltError, match="WELT_ENCODER"):
        Encoder(str(tmp_path))


def test_the_cache_drops_its_oldest_entries(tmp_path):
    cache = BlobCache(tmp_path / "cache", megabytes=1)
    for key in range(30):
        cache.put({bytes([key]): bytes(100_000)})
        os.utime(tmp_path / "cache" / f"{key:02x}", (key, key))  # The system's clock may not tell them apart.
    assert [key for key in range(30) if cache.get(bytes([key]))] == list(range(20, 30))
    BlobCache(tmp_path / "cache", megabytes=0.5).make_room()
    assert [key for key in range(30) if cache.get(bytes([key]))] == list(range(26, 30))


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Cisplatin induced nausea. Aspirin may cause ulcers."], ENGLISH_ENCODER),
        (["Die Patientin wurde gestern aus der Klinik entlassen."], MULTILINGUAL_ENCODER),
        (["Пациент был выписан из больницы вчера."], MULTILINGUAL_ENCODER),
        (["The patient went home. " * 100, "Le patient est rentré chez lui. " * 60], MULTILINGUAL_ENCODER),
    ],
)
def test_the_default_encoder_follows_the_language(texts, expected):
    assert default_encoder([toy.document(text) for text in texts]) == expected


@pytest.mark.parametrize("precision", [Precision.FULL, *[Precision.INT8] * int8_available()])
def test_frozen_encoder_takes_precision_of_server(tiny_encoder, tmp_path, precision):
    frozen = load_frozen(str(tiny_encoder), None, BlobCache(tmp_path, 1), precision=precision)
    reference, windows = Encoder(str(tiny_encoder)), [(5, 6, 7)]
    (expected,) = run(reference, lower(reference, precision), windows)
    assert torch.equal(frozen.encode(windows)[0], expected.half().float())
