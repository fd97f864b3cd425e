"""One attempt at a nightly run, the same under RQ and as the server's child. It reaches the server by HTTP alone.

Training runs in a child process, so that this one can report and end a child that hangs or is killed.
"""

import logging
import signal
import subprocess
import sys
import time
from contextlib import suppress
from io import BufferedReader, FileIO
from pathlib import Path
from threading import Thread

import msgspec
from msgspec.structs import replace

from recommender.jobs import PROGRESS_TIMEOUT_SECONDS, Report
from recommender.logs import start_logging
from recommender.server.children import follow_parent, start_child
from recommender.store.files import scratch_folder
from recommender.store.runs import RunState
from trainer.nightly.attempt import Attempt, AttemptOverError
from trainer.nightly.training_process import JOINT_CANDIDATE, SERVING_ENCODER, TrainingUpdate, create_failure_report

logger = logging.getLogger(__name__)

TRAINING_MODULE = "trainer.nightly.training_process"
_POLL_SECONDS = 0.2
_EXIT_TIMEOUT_SECONDS = 3
"""For a killed child. One that hangs in a GPU driver never exits, and must not block the report."""


class _Supervisor:
    def __init__(self, run_id: int) -> None:
        self._is_stop_requested = False
        signal.signal(signal.SIGTERM, self._request_stop)
        self._run_id, self._attempt = run_id, Attempt(run_id)
        self._update, self._updated_at = TrainingUpdate(Report(RunState.RUNNING, "Starting.")), time.monotonic()

    def run_attempt(self) -> None:
        try:
            with scratch_folder() as directory:
                if self._attempt.assignment.serving_is_tuned:
                    self._attempt.download_file(SERVING_ENCODER, directory / SERVING_ENCODER)
                if self._attempt.assignment.trained_already:
                    self._attempt.download_file(JOINT_CANDIDATE, directory / JOINT_CANDIDATE)
                report = self._run_training(directory)
                if report is self._update.report and self._update.candidate_path:
                    self._attempt.upload_candidate(Path(self._update.candidate_path))
        except AttemptOverError:
            raise
        except Exception as error:
            logger.exception("Run %d failed.", self._run_id)
            report = create_failure_report(error)
        report = replace(report, detail=self._add_device_fallback_reason(report.detail))
        self._attempt.finish(report)
        logger.info("Run %d: %s. %s", self._run_id, report.state, report.detail)

    def _run_training(self, directory: Path) -> Report:
        self._updated_at = time.monotonic()
        process = start_child(TRAINING_MODULE, str(directory), new_process_group=False)
        reader = Thread(target=self._exchange_messages, args=(process,), daemon=True)
        reader.start()
        try:
            while True:
                reader.join(_POLL_SECONDS)
                self._attempt.raise_if_over()
                if self._update.report.state != RunState.RUNNING:
                    return self._update.report
                if self._is_stop_requested:
                    return Report(RunState.QUEUED, "Its worker was stopped, so the run waits for another.")
                if not reader.is_alive() and self._update.report.state == RunState.RUNNING:
                    return _create_exit_report(process.wait(_EXIT_TIMEOUT_SECONDS))
                if time.monotonic() - self._updated_at > PROGRESS_TIMEOUT_SECONDS:
                    return Report(
                        RunState.FAILED,
                        f"It made no progress for {PROGRESS_TIMEOUT_SECONDS / 60:.0f} minutes and was killed; check "
                        f"the worker's GPU and its access to the model hub. Last status: {self._update.report.detail}",
                    )
        finally:
            process.kill()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_TIMEOUT_SECONDS)

    def _exchange_messages(self, process: subprocess.Popen[bytes]) -> None:
        """Send the assignment, and read updates until the child exits."""
        assert process.stdin and isinstance(process.stdout, FileIO)
        with suppress(BrokenPipeError):
            process.stdin.write(msgspec.json.encode(self._attempt.assignment) + b"\n")
        for line in BufferedReader(process.stdout):
            with suppress(msgspec.DecodeError):  # A library may print.
                self._update, self._updated_at = msgspec.json.decode(line, type=TrainingUpdate), time.monotonic()
                if self._update.report.state == RunState.RUNNING:
                    self._attempt.detail = self._add_device_fallback_reason(self._update.report.detail)

    def _add_device_fallback_reason(self, detail: str) -> str:
        return " ".join(filter(None, [detail, self._update.device_fallback_reason]))

    def _request_stop(self, *_: object) -> None:
        self._is_stop_requested = True


def _create_exit_report(exit_status: int) -> Report:
    if exit_status == -signal.SIGKILL:
        detail = "Its training process was killed by SIGKILL, which the kernel sends when memory runs out."
        return Report(RunState.FAILED, detail, is_out_of_memory=True)
    return Report(RunState.FAILED, f"Its training process ended with exit status {exit_status}; see the worker's log.")


def run_nightly(run_id: int) -> None:
    try:
        _Supervisor(run_id).run_attempt()
    except AttemptOverError as error:
        logger.info("Run %d: %s", run_id, error)


if __name__ == "__main__":
    start_logging()
    follow_parent()
    run_nightly(int(sys.argv[1]))
