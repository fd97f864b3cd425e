"""The data folder."""

import re
import time
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec.structs import replace

from recommender.documents import Document
from recommender.errors import DamagedError
from recommender.store.acceptance import Acceptance
from recommender.store.calls import Calls
from recommender.store.consensus import reconcile_all
from recommender.store.copies import Copies, CopyKey, Stage, Stamp
from recommender.store.database import open_database
from recommender.store.document_names import DocumentNames
from recommender.store.doubts import Doubts
from recommender.store.files import write_atomically
from recommender.store.findings import Findings
from recommender.store.import_kinds import fit_imports_to_shape
from recommender.store.joining import apply_drafts_to_imports, join_copies
from recommender.store.model_outputs import ModelOutputs
from recommender.store.provenance import ProvenanceTable
from recommender.store.reviews import ReviewRequests
from recommender.store.runs import Runs
from recommender.store.sightings import Sightings
from recommender.store.syncs import Syncs
from recommender.store.tasks import ServingModel, Task, Tasks

DATABASE, MODELS = "welt.sqlite", "models"
WEIGHT_FILE_NAME = re.compile(r"(model|encoder)-\d+\.safetensors")
IN_HAND_SECONDS = 3600
"""An annotator who has not saved a document for this long is no longer in the middle of it."""


def has_store(folder: Path) -> bool:
    """Opening a store would create one, in what may be a mistyped folder."""
    return (folder / DATABASE).exists()


class Store:
    """Safe to share between threads, and to open from several processes at once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / DATABASE
        # A new database would pass for the old in the next backup, and its tasks would get the old ones' files.
        if not (path.exists() and path.stat().st_size) and any(folder.glob(f"{MODELS}/[0-9]*/*")):
            raise DamagedError(
                f"{path} is empty or missing, although the folder has models; bring back a backup with `welt restore`, "
                f"or delete the numbered directories in {folder / MODELS} to start anew."
            )
        self.database = open_database(path)
        self.tasks = Tasks(self.database)
        self.model_outputs = ModelOutputs(self.database)
        self.provenance = ProvenanceTable(self.database)
        self.copies = Copies(self.database, self.tasks, self.model_outputs, self.provenance)
        self.runs = Runs(self.database, self.tasks)
        self.syncs = Syncs(self.database)
        self.acceptance = Acceptance(self.database)
        self.sightings = Sightings(self.database)
        self.document_names = DocumentNames(self.database)
        self.doubts = Doubts(self.database)
        self.findings = Findings(self.database)
        self.review_requests = ReviewRequests(self.database)
        self.calls = Calls(self.database)

    def documents(self, task: Task) -> dict[str, Document]:
        """What the task learns from: one reconciled document for each id."""
        copies = join_copies(fit_imports_to_shape(self.copies.load_verified(task), task.shape), task.shape)
        in_hand = _find_in_hand((key, stamp) for key, _, stamp in copies)
        copies = [c._replace(content=replace(c.content, in_hand=True)) if c.key in in_hand else c for c in copies]
        documents = reconcile_all(copies, task.shape)
        apply_drafts_to_imports(documents, copies, task.shape)
        return documents

    def get_in_hand_expiry(self, task_id: int) -> float | None:
        """When the next `in_hand` mark expires, in epoch seconds."""
        return min(_find_in_hand(self.copies.stamps(task_id).items()).values(), default=None)

    def model_path(self, task_id: int, version: int) -> Path:
        return self.folder / MODELS / str(task_id) / f"model-{version}.safetensors"

    def tuned_encoder_path(self, task_id: int, run_id: int) -> Path:
        return self.folder / MODELS / str(task_id) / f"encoder-{run_id}.safetensors"

    def vocabulary_path(self, task_id: int) -> Path:
        """A JSON list of `[identifier, name]` pairs, if the task was given any."""
        return self.folder / MODELS / str(task_id) / "vocabulary.json"

    def list_weight_files(self, task_id: int) -> list[Path]:
        """The task's heads and fine-tuned encoders, and no other file that someone put beside them."""
        paths = self.model_path(task_id, 0).parent.glob("*")
        return [path for path in paths if WEIGHT_FILE_NAME.fullmatch(path.name)]

    def prune_models(self, task_id: int, keep: Iterable[ServingModel | None], versions: int) -> None:
        """Deletes a task's other model files, except its chosen encoder, its last `versions` and its latest run's."""
        kept = [model for model in keep if model]
        files = self.list_weight_files(task_id)
        encoders = {model.tuned_by for model in kept}
        if run := self.runs.latest(task_id):
            encoders.add(run.id)
        encoders |= {self.tasks.get(task_id).chosen, *self.runs.promoted(task_id, versions)}
        needed = {self.model_path(task_id, model.version) for model in kept}
        for path in set(files) - needed - {self.tuned_encoder_path(task_id, run) for run in encoders if run}:
            path.unlink()

    @property
    def cache_folder(self) -> Path:
        return self.folder / "cache"


def _find_in_hand(stamps: Iterable[tuple[CopyKey, Stamp]]) -> dict[CopyKey, float]:
    """The copy that each annotator saved last, if that was recently, with the time at which the mark expires."""
    saves = sorted((s.changed / 1000, k) for k, s in stamps if k.stage == Stage.IN_PROGRESS and s.changed is not None)
    latest, now = {key.annotator: (saved, key) for saved, key in saves}, time.time()
    # INCEpTION's clock may be ahead of ours, and a time far in the future must not keep the mark until then.
    return {key: saved + IN_HAND_SECONDS for saved, key in latest.values() if abs(now - saved) < IN_HAND_SECONDS}


class ServerMarker:
    """Keeps a second server out of a data folder, and tells commands where the first one listens."""

    def __init__(self, folder: Path) -> None:
        self._lock, self._url = FileLock(folder / "server.lock", mode=0o600, blocking=False), folder / "server-url"

    def claim(self, url: str) -> bool:
        """Holds the folder until this process ends."""
        try:
            self._lock.acquire(blocking=True, timeout=2)  # A command may be looking at the lock just now.
        except Timeout:
            return False
        with write_atomically(self._url) as file:
            file.write(url.encode())
        return True

    def running_url(self) -> str | None:
        if not self._url.exists():
            return None
        try:
            with self._lock:
                return None
        except Timeout:
            return self._url.read_text()
