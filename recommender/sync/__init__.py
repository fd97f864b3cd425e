"""Pulls curated and finished documents, and rejections, from INCEpTION's remote API."""
