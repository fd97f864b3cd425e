"""Looking after a data folder: backups, erasure and metrics. `docs/operations.md` describes each."""
