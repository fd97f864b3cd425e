"""Suggestions before a task has annotations: from a term list, a Hugging Face model or another task's model."""
