"""The BIO tagger (thesis, chapter 3). ConNER predicts with the same head, and differs in its windows and its loss."""

from torch import Tensor, nn

from recommender.model.heads.layers import Dropout, at
from recommender.model.published.card import PublishedCard
from recommender.model.published.head import PublishedHead, Span, Words
from recommender.model.published.tags import BIO, decode


class TaggerHead(PublishedHead):
    def __init__(self, card: PublishedCard) -> None:
        super().__init__()
        self.tags = nn.Sequential(Dropout(0.1), nn.Linear(card.width, 1 + BIO * len(card.span_labels)))

    def forward(self, words: Words) -> Tensor:
        """`(words, tags)`"""
        logits: Tensor = self.tags(at(words.pieces, words.first_piece)).float()
        return logits

    def find_spans(self, words: Words) -> list[Span]:
        return decode(self(words), words.opens_sentence, BIO)
