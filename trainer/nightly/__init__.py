"""The nightly job: it fine-tunes the encoder, and a gate decides whether that serves."""
