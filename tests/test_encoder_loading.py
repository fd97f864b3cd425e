"""Where encoders come from, and which are refused."""

import json
import shutil

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel

from recommender.errors import WeltError
from recommender.model.encoder.device import select_device
from recommender.model.encoder.pretrained import Encoder
from recommender.model.encoder.reading import Reading
from recommender.model.encoder.tuned import load_frozen, load_tuned, tuned_to_bytes
from recommender.model.weights import weights_to_bytes
from recommender.predictor import Predictor
from recommender.settings import Settings
from recommender.store.cache import scratch_cache
from recommender.store.store import Store
from tests import toy
from tests.hub import REPOSITORY, Hub

TEXT = "Here aspirin causes fever."
WEIGHTS = "model.safetensors"


@pytest.fixture
def directory(tiny_encoder, tmp_path):
    return shutil.copytree(tiny_encoder, tmp_path / "encoder")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with Hub() as running:
        monkeypatch.setattr(constants, "ENDPOINT", running.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", running.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
        yield running


def tokenize(encoder, text=TEXT):
    return encoder.cut(text, [(0, len(text))]).windows


def encode_text(encoder):
    return encoder.encode(tokenize(encoder))[0]


def write_model(directory, model_type, **options):
    sizes = {"vocab_size": 256, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    AutoModel.from_config(AutoConfig.for_model(model_type, **sizes | options)).save_pretrained(directory)


def test_only_files_of_named_encoder_are_requested(hub, directory):
    """transformers asks the hub to convert weights in this format, and runs hub kernels unless told not to."""
    torch.save(load_file(directory / WEIGHTS), directory / "pytorch_model.bin")
    (directory / WEIGHTS).unlink()
    for name in ("modeling.py", "tf_model.h5"):
        (directory / name).write_text("unused")
    hub.push(directory)
    assert not Encoder(REPOSITORY).transformer.use_kernels
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "pytorch_model.bin"]
    expected = {f"/api/models/{REPOSITORY}", *(f"/{REPOSITORY}/resolve/main/{name}" for name in files)}
    assert {path for path, _ in hub.requests} == expected
    assert not any("torch/" in user_agent for _, user_agent in hub.requests)


def test_cached_encoder_loads_without_request_and_stalled_hub_times_out(hub, directory, monkeypatch):
    monkeypatch.setattr("recommender.model.encoder.hub._METADATA_TIMEOUT_SECONDS", 0.2)
    revision, hub.is_stalled = hub.push(directory), True
    with pytest.raises(WeltError, match="connection to the hub"):
        Encoder(REPOSITORY)
    monkeypatch.setattr("recommender.model.encoder.hub._METADATA_TIMEOUT_SECONDS", 60)
    hub.is_stalled = False
    Encoder(REPOSITORY)
    hub.requests.clear()
    assert Encoder(REPOSITORY).revision == revision
    assert hub.requests == []


def test_interrupted_download_is_completed(hub, directory, tmp_path):
    hub.push(directory)
    expected = encode_text(Encoder(REPOSITORY))
    next((tmp_path / "hub-cache").rglob(WEIGHTS)).resolve().unlink()
    assert torch.equal(encode_text(Encoder(REPOSITORY)), expected)


def test_upstream_change_alters_neither_tuned_file_nor_data_directory(hub, directory, tmp_path):
    def encode_with_both():
        predictor = Predictor(Store(tmp_path / "data"), Settings(data_dir=tmp_path / "data"), scratch_cache())
        encoders = predictor.encoder(1, REPOSITORY, None), load_tuned(REPOSITORY, tmp_path / "tuned")[0]
        return torch.cat([encode_text(encoder) for encoder in encoders])

    old_revision = hub.push(directory)
    (tmp_path / "tuned").write_bytes(tuned_to_bytes(Encoder(REPOSITORY), None))
    expected = encode_with_both()
    write_model(changed := shutil.copytree(directory, tmp_path / "changed"), "bert")
    new_revision = hub.push(changed)
    shutil.rmtree(tmp_path / "hub-cache")
    assert Encoder(REPOSITORY).revision == new_revision
    assert torch.equal(encode_with_both(), expected)
    assert Encoder(f"{REPOSITORY}@{old_revision}").revision == old_revision


def remove_tokenizer(directory):
    for path in directory.glob("tokenizer*"):
        path.unlink()


def remove_layer_weights(directory):
    weights = load_file(directory / WEIGHTS)
    save_file({name: weight for name, weight in weights.items() if "layer.1." not in name}, directory / WEIGHTS)


def truncate_weights(directory):
    (directory / WEIGHTS).write_bytes((directory / WEIGHTS).read_bytes()[:-100])


def fill_weights_with_nan(directory):
    save_file({name: w * torch.nan for name, w in load_file(directory / WEIGHTS).items()}, directory / WEIGHTS)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (remove_tokenizer, "no tokenizer vocabulary"),
        (remove_layer_weights, "lack 16 weights, such as encoder.layer.1"),
        (truncate_weights, "truncated"),
        (fill_weights_with_nan, "NaN"),
        (lambda directory: write_model(directory, "t5", d_ff=32), "t5 is an encoder-decoder"),
        (lambda directory: write_model(directory, "bert", vocab_size=50), "has 50 embeddings"),
        (lambda directory: write_model(directory, "bert", type_vocab_size=0), "could not be loaded"),
    ],
)
def test_unusable_encoder_is_refused_with_cause(directory, corrupt, message):
    corrupt(directory)
    with pytest.raises(WeltError, match=message):
        Encoder(str(directory))


def test_cased_vocabulary_without_config_is_not_lowercased(directory, tiny_encoder, tmp_path):
    vocabulary = json.loads((directory / "tokenizer.json").read_text())["model"]["vocab"]
    remove_tokenizer(directory)
    (directory / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)))
    reference = Encoder(str(tiny_encoder))
    assert tokenize(Encoder(str(directory))) == tokenize(reference) != tokenize(reference, TEXT.lower())
    # Weights that were fine-tuned on lower-cased text keep getting it.
    (tmp_path / "tuned").write_bytes(weights_to_bytes(reference.tuned_weights(), reading=Reading()))
    assert tokenize(load_tuned(str(directory), tmp_path / "tuned")[0]) == tokenize(reference, TEXT.lower())


def test_uncased_vocabulary_without_config_is_lowercased(directory):
    remove_tokenizer(directory)
    (directory / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "here", *"abcde"]))
    assert tokenize(Encoder(str(directory)), "Here") == [(5,)]


def test_longformer_encodes_with_truncated_layers(directory):
    write_model(directory, "longformer", num_hidden_layers=12, attention_window=[8] * 12, intermediate_size=32)
    encoder = load_frozen(str(directory), None, scratch_cache())
    assert (encoder.layers, encode_text(encoder).shape) == (8, (5, 32))


def test_deberta_with_only_sentencepiece_model_encodes(tmp_path):
    from sentencepiece import SentencePieceTrainer

    specials = {"pad_id": 0, "bos_id": 1, "eos_id": 2, "unk_id": 3}
    specials |= {"pad_piece": "[PAD]", "bos_piece": "[CLS]", "eos_piece": "[SEP]", "unk_piece": "[UNK]"}
    with (tmp_path / "spm.model").open("wb") as file:
        texts = (document.text for document in toy.corpus(50))
        SentencePieceTrainer.train(sentence_iterator=texts, model_writer=file, vocab_size=60, minloglevel=2, **specials)
    write_model(tmp_path, "deberta-v2", intermediate_size=32, relative_attention=True)
    encoder = load_frozen(str(tmp_path), None, scratch_cache())
    (window,) = tokenize(encoder)
    assert min(window) > specials["unk_id"]
    assert encode_text(encoder).shape == (len(window), 32)


@pytest.fixture
def select_uncached_device(monkeypatch):
    def select(setting, *, is_available):
        monkeypatch.setenv("WELT_DEVICE", setting)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
        return select_device.__wrapped__()

    return select


def test_gpu_without_kernels_gives_way_to_cpu_with_reason(select_uncached_device, monkeypatch):
    def launch_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", launch_kernel)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    device, reason = select_uncached_device("auto", is_available=True)
    assert device.type == "cpu"
    assert "Tesla V100 has compute capability sm_70" in reason and "supports sm_75, sm_90" in reason


def test_device_setting_overrides_detection(select_uncached_device):
    assert select_uncached_device("cpu", is_available=True) == (torch.device("cpu"), None)
    device, reason = select_uncached_device("cuda", is_available=False)
    assert device.type == "cpu" and "CUDA" in reason
