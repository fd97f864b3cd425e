"""Measurements that `docs/benchmarks.md` reports. Run each as `python -m benchmarks.NAME`."""

from pathlib import Path

SHARED = Path(__file__).parents[2] / "shared"
