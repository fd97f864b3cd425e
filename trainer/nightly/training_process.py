"""The process that trains for a nightly job. It reads an `Assignment` from stdin, and writes updates to stdout."""

import logging
import os
import re
import sys
from pathlib import Path

import msgspec
from msgspec import Struct

from recommender.jobs import Assignment, Report
from recommender.logs import describe, start_logging
from recommender.server.children import follow_parent
from recommender.store.runs import RunState

logger = logging.getLogger(__name__)

SERVING_ENCODER, JOINT_CANDIDATE = "serving-encoder", "joint-candidate"
"""The input files that the working directory has if the assignment needs them."""

# torch raises a plain RuntimeError when a CPU, cuBLAS or cuDNN allocation fails.
_OUT_OF_MEMORY = re.compile(r"out of memory|allocate memory|alloc_failed|allocation_failed|bad_alloc", re.IGNORECASE)
_MAX_ERROR_LENGTH = 600


class TrainingUpdate(Struct):
    """One line of output. It shows progress while `report.state` is `RUNNING`, and is otherwise the result."""

    report: Report
    device_fallback_reason: str | None = None
    candidate_path: str | None = None


def create_failure_report(error: Exception) -> Report:
    is_allocation_error = isinstance(error, RuntimeError | OSError) and _OUT_OF_MEMORY.search(str(error))
    if isinstance(error, MemoryError) or is_allocation_error:
        return Report(RunState.FAILED, "It ran out of memory.", is_out_of_memory=True)
    return Report(RunState.FAILED, describe(error)[:_MAX_ERROR_LENGTH])


def run_training(assignment: Assignment, directory: Path) -> None:
    fallback_reason = None

    def write_update(report: Report, candidate_path: Path | None = None) -> None:
        update = TrainingUpdate(report, fallback_reason, str(candidate_path) if candidate_path else None)
        # The leading newline ends any line that a library left unfinished.
        sys.stdout.buffer.write(b"\n%b\n" % msgspec.json.encode(update))
        sys.stdout.buffer.flush()

    def report_progress(detail: str) -> None:
        write_update(Report(RunState.RUNNING, detail))

    try:
        # Imported here because the supervising process imports this module, and must not load torch.
        import torch

        from recommender.model.encoder.device import select_device
        from trainer.nightly.night import retrain

        torch.set_num_threads(max(1, torch.get_num_threads() - 1))  # Leaves a core for serving.
        fallback_reason = select_device().fallback_reason
        serving = directory / SERVING_ENCODER if assignment.serving_is_tuned else None
        trained = directory / JOINT_CANDIDATE if assignment.trained_already else None
        verdict = retrain(assignment, serving, trained, directory, report_progress)
        state = RunState.PROMOTED if verdict.promote else RunState.KEPT
        write_update(Report(state, verdict.reason, verdict.record), verdict.weights)
    except Exception as error:
        logger.exception("Training failed.")
        write_update(create_failure_report(error))


def main() -> None:
    os.nice(19)
    start_logging()
    assignment = msgspec.json.decode(sys.stdin.buffer.readline(), type=Assignment)
    follow_parent()
    run_training(assignment, Path(sys.argv[1]))


if __name__ == "__main__":
    main()
