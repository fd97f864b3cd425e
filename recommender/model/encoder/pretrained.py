"""A pretrained transformer, cut to the layers that a head reads."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm
from transformers import AutoModel

from recommender.documents import Offsets
from recommender.model.encoder.hub import resolve_model
from recommender.model.encoder.loading import (
    UnusableModelError,
    explain_loading_errors,
    load_config,
    load_shared_tokenizer,
    load_transformer,
)
from recommender.model.encoder.pieces import Pieces, Window, cut_into_pieces
from recommender.model.encoder.reading import Reading
from recommender.model.heads.layers import beside

if TYPE_CHECKING:
    from recommender.model.published.model import PublishedModel

_CONCENTRATED = 0.5
"""ASpERT counts only attention above this."""
_PER_LAYER_SETTINGS = ("layer_types", "attention_window")
_CHECK_TEXT = "The court heard the appeal."


class Encodes(Protocol):
    """What heads need of an encoder, whether it is frozen or being trained."""

    width: int
    published: "PublishedModel | None"
    """The published head that it was fine-tuned under, if any."""

    def cut(self, text: str, sentences: Sequence[Offsets]) -> Pieces: ...

    def encode(self, windows: Sequence[Window]) -> list[Tensor]:
        """For each window, `(pieces, width)`, and one row more if the reading has a summary."""


class Encoder(nn.Module):
    """`name` and `revision` are as for `resolve_model`, and `infer_casing` as for `load_tokenizer`."""

    def __init__(
        self, name: str, reading: Reading | None = None, *, revision: str | None = None, infer_casing: bool = True
    ) -> None:
        super().__init__()
        self.reading, self.infer_casing = reading or Reading(), infer_casing
        self.published: PublishedModel | None = None
        directory, self.revision = resolve_model(name, revision)
        with explain_loading_errors(f"The encoder {name!r}", directory):
            config = _truncate_layers(load_config(directory), self.reading)
            self._set_tokenizer(load_shared_tokenizer(directory, config.vocab_size, infer_casing=infer_casing))
            self.transformer, missing_weights = load_transformer(
                AutoModel, directory, config, attn_implementation="eager" if self.reading.attention else None
            )
            if missing_weights:
                raise UnusableModelError(
                    f"its files lack {len(missing_weights)} weights, such as {missing_weights[0]}; "
                    "use the weights that belong to its config.json"
                )
            self.transformer.pooler = None
            # Word embeddings are most of a multilingual encoder. Frozen, they need no optimiser state and no saving.
            self.transformer.get_input_embeddings().requires_grad_(False)
            self.eval()
            self.layers = int(config.num_hidden_layers)
            self.attention_width = self.layers * int(config.num_attention_heads) if self.reading.attention else 0
            self.width = int(config.hidden_size) + self.attention_width
            self._limit = min(self.reading.window, getattr(config, "max_position_embeddings", 512) - 4)
            self._check_encoding()

    def _set_tokenizer(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text.
        framed = self._tokenizer.encode("a")
        self._before = tuple(framed.ids[: framed.special_tokens_mask.index(0)])
        self._after = tuple(framed.ids[len(framed.ids) - framed.special_tokens_mask[::-1].index(0) :])
        self._padding = int(tokenizer.pad_token_id or 0)
        self._filler = int(tokenizer.unk_token_id or 0)

    @torch.no_grad()
    def _check_encoding(self) -> None:
        """Some architectures load, and fail only on their first input."""
        vectors = self.encode(self.cut(_CHECK_TEXT, [(0, len(_CHECK_TEXT))]).windows)[0]
        if not vectors.isfinite().all():
            raise UnusableModelError("its output contains NaN or infinity; copy or download its weights again")

    def cut(self, text: str, sentences: Sequence[Offsets]) -> Pieces:
        return cut_into_pieces(self._tokenizer, text, sentences, self._limit, self._filler, packed=self.reading.packed)

    def encode(self, windows: Sequence[Window]) -> list[Tensor]:
        distinct = list(dict.fromkeys(windows))
        lengths = np.array([len(self._before) + len(window) + len(self._after) for window in distinct])
        is_text = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(is_text.shape, self._padding)
        ids[is_text] = [piece for window in distinct for piece in self._before + window + self._after]
        anchor = self.transformer.get_input_embeddings().weight
        vectors = self(beside(anchor, ids), beside(anchor, is_text.astype(np.int64)))
        # One gather for the batch. Slicing each window out would cost a GPU more than a small encoder does.
        first, summary = len(self._before), [0] * self.reading.summary
        kept = [
            np.array([*range(first, first + len(window)), *summary]) + row * lengths.max()
            for row, window in enumerate(distinct)
        ]
        gathered = vectors.flatten(0, 1).index_select(0, beside(vectors, np.concatenate(kept)))
        encoded = dict(zip(distinct, gathered.split([len(rows) for rows in kept]), strict=True))
        return [encoded[window] for window in windows]

    def forward(self, input_ids: Tensor, mask: Tensor) -> Tensor:
        """From `(windows, padded length)` to `(windows, padded length, width)`."""
        output = self.transformer(
            input_ids=input_ids,
            attention_mask=mask,
            output_hidden_states=self.reading.mixed,
            output_attentions=self.reading.attention,
        )
        vectors: Tensor = output.last_hidden_state
        if self.reading.mixed:
            taps = (output.hidden_states[tap] for tap in (-(-self.layers // 2), self.layers))
            vectors = torch.stack([layer_norm(tap, tap.shape[-1:]) for tap in taps]).mean(0)
        if self.reading.attention:
            concentrated = torch.cat([(shares * (shares > _CONCENTRATED)).sum(-1) for shares in output.attentions], 1)
            vectors = torch.cat([vectors, concentrated.mT / mask.sum(1)[:, None, None] ** 2], -1)
        return vectors

    def tuned_weights(self) -> dict[str, Tensor]:
        """Those that fine-tuning changes, in half precision."""
        return {n: w.detach().half().cpu() for n, w in self.transformer.named_parameters() if w.requires_grad}


def _truncate_layers(config: Any, reading: Reading) -> Any:
    layer_count = config.num_hidden_layers
    if reading.layers:
        layer_count = min(reading.layers, layer_count)
    elif reading.mixed and layer_count >= 12:
        # The top third of a deep encoder serves its pretraining task; leaving it out is faster and no worse.
        layer_count = layer_count * 2 // 3
    for name in _PER_LAYER_SETTINGS:
        if isinstance(values := getattr(config, name, None), list | tuple):
            setattr(config, name, values[:layer_count])
    config.num_hidden_layers = layer_count
    return config
