"""Loads transformers' models and tokenizers from a local directory, and rejects those that would compute nonsense."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import torch
from transformers import AutoConfig, AutoTokenizer
from transformers.models.auto.tokenization_auto import get_tokenizer_config
from transformers.utils import logging as transformers_logging

from recommender.errors import WeltError

_construction_lock = Lock()
"""transformers patches torch while it builds a model."""


class UnusableModelError(Exception):
    """The message continues "The encoder 'name' cannot be used: ", with the cause and the next step."""


@contextmanager
def explain_loading_errors(subject: str, directory: Path) -> Iterator[None]:
    """transformers and its file readers raise many unrelated exception types, including plain `Exception`."""
    # The layers that we leave out are not worth a report, nor is loading worth a progress bar.
    transformers_logging.set_verbosity_error()
    transformers_logging.set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    try:
        yield
    except UnusableModelError as error:
        raise WeltError(f"{subject} cannot be used: {error}.") from error
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise WeltError(
            f"{subject} could not be loaded ({type(error).__name__}: {cause}); if a file in {directory} is missing or "
            "truncated, copy or download it again. Otherwise choose a BERT-like model as WELT_ENCODER or --encoder. "
            "Models that bring their own code are not run."
        ) from error


def load_config(directory: Path) -> Any:
    config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
    if config.is_encoder_decoder:
        raise UnusableModelError(
            f"{config.model_type} is an encoder-decoder model; choose an encoder-only model, such as BERT or RoBERTa"
        )
    return config


def load_transformer(model_class: Any, directory: Path, config: Any, **options: Any) -> tuple[Any, list[str]]:
    """Also returns the names of the weights that the files lack, which transformers initialises at random."""
    with _construction_lock:
        model, report = model_class.from_pretrained(
            directory,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            use_kernels=False,  # The default downloads and runs kernels from the hub when training on CUDA.
            output_loading_info=True,
            **options,
        )
    return model, sorted(name for name in report["missing_keys"] if "pooler" not in name)


def load_tokenizer(directory: Path, vocabulary_size: int, *, infer_casing: bool = True) -> Any:
    """`vocabulary_size` is the model's. `infer_casing` overrides transformers' default of lower-casing."""
    tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 2:  # Some classes also add a word-start marker.
        raise UnusableModelError(
            "it has no tokenizer vocabulary; add its tokenizer.json, vocab.txt or sentencepiece model to the directory"
        )
    if tokenizer.vocab_size > vocabulary_size + len(tokenizer.added_tokens_decoder):
        raise UnusableModelError(
            f"its tokenizer has {tokenizer.vocab_size:,} tokens, but the model has {vocabulary_size:,} embeddings; "
            "use the tokenizer files that belong to these weights"
        )
    if infer_casing and _is_lowercased_by_default(tokenizer, directory) and _has_cased_vocabulary(tokenizer):
        return AutoTokenizer.from_pretrained(directory, trust_remote_code=False, do_lower_case=False)
    return tokenizer


load_shared_tokenizer = lru_cache(maxsize=4)(load_tokenizer)
"""For an encoder and its fine-tuned versions, since a multilingual tokenizer takes a quarter of a gigabyte."""


def _is_lowercased_by_default(tokenizer: Any, directory: Path) -> bool:
    return getattr(tokenizer, "do_lower_case", False) and "do_lower_case" not in get_tokenizer_config(directory)


def _has_cased_vocabulary(tokenizer: Any) -> bool:
    return any(token.isalpha() and token.lower() != token for token in tokenizer.get_vocab())
