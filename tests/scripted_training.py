"""Stands in for the training process, without torch. The file `$TRAINING_SCRIPT` says what it does next."""

import os
import sys
import time
from pathlib import Path

import msgspec

from recommender.jobs import Assignment, Report
from recommender.server.children import follow_parent
from recommender.store.runs import RunState
from trainer.nightly.training_process import TrainingUpdate


def write_update(state, detail):
    print(msgspec.json.encode(TrainingUpdate(Report(state, detail))).decode(), flush=True)


def main():
    assignment = msgspec.json.decode(sys.stdin.buffer.readline(), type=Assignment)
    follow_parent()
    write_update(RunState.RUNNING, detail := f"pid={os.getpid()} halvings={assignment.failures}")
    while (action := Path(os.environ["TRAINING_SCRIPT"]).read_text()) != "finish":
        if action == "hang":
            sum(range(10**18))  # Holds the GIL, as a blocked native call may.
        write_update(RunState.RUNNING, detail)
        time.sleep(0.05)
    write_update(RunState.KEPT, detail)


if __name__ == "__main__":
    main()
