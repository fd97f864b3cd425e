"""From text to vectors: a pretrained transformer, its fine-tuned versions, and what makes it fast once frozen."""
