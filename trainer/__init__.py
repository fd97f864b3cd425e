"""What learns: weighting, sampling, the loop, calibration, evaluation and jobs."""
