"""The quick update: heads only, within seconds of a change."""
