"""Annotated files in and out: INCEpTION's exports, CoNLL, JSON Lines and Hugging Face datasets."""

from recommender.formats.jsonl import write_jsonl
from recommender.formats.reading import read_documents

__all__ = ["read_documents", "write_jsonl"]
