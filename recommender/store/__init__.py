"""Everything in the data folder: annotations, tasks, nightly runs and model files."""
