"""Layers, tagsets and starter projects that INCEpTION imports. Each variant is a folder."""

VARIANTS = ("biomedical", "general")
