"""A project as it is in INCEpTION at one moment."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO
from zipfile import ZipFile

from recommender.errors import WeltError
from recommender.formats.cas import read_cas_download
from recommender.formats.project import LearningRecord, ProjectExport
from recommender.store.consensus import CURATOR
from recommender.store.remote_projects import ProjectIdentity
from recommender.sync.client import ExportTimeoutError, Inception, NotFoundError
from recommender.uima.files import CasFile
from recommender.uima.reading import NOBODY

UPLOADER = ""
"""Stands for the user of a document as it was uploaded."""

_BARE_FORMATS = ("text", "pdf", "html", "pretokenized")
"""How the names of the formats that cannot carry annotations begin."""
_FIRST_VERSION_WITH_FORMER_ANNOTATORS = 41


class Snapshot:
    """Made from the export without XMI, which is cheap for INCEpTION. A CAS is downloaded when it is asked for."""

    def __init__(self, inception: Inception, project: int, scratch: Path, cleanup: ExitStack) -> None:
        self.project, self._inception, self._scratch, self._cleanup = project, inception, scratch, cleanup
        file = self._download_export(with_xmi=False)
        self.export = ProjectExport(file)
        # INCEpTION 33.0 writes names with a leading slash.
        self._checksums = {m.filename.lstrip("/"): f"{m.CRC:08x}-{m.file_size}" for m in ZipFile(file).filelist}
        self.timed_out = False
        """Whether the export with XMI timed out."""
        self.ids = {document.name: document.id for document in inception.documents(project)}
        self.annotators = defaultdict[str, dict[str, str | None]](dict)
        """For each document, its annotators' states."""
        for (document, user), state in self.export.annotator_states.items():
            if user != CURATOR:
                self.annotators[document][user] = state
        self.records = defaultdict[str, list[LearningRecord]](list)
        for record in self.export.learning_records:
            self.records[record.document].append(record)

    def checksum(self, document: str, user: str) -> str:
        """Of the CAS as INCEpTION stores it; empty if it has none. Curation and uploads have no timestamp to go by."""
        folder = "curation_ser" if user == CURATOR else "annotation_ser"
        return self._checksums.get(f"{folder}/{document}/{user or NOBODY}.ser", "")

    def find_annotator(self, document: str) -> str | None:
        """A user, or the curator, who has a CAS of `document`."""
        return next((user for user in (*self.annotators[document], CURATOR) if self.checksum(document, user)), None)

    def may_omit(self, user: str) -> bool:
        """Whether the export says nothing about `user`. Up to INCEpTION 40 it omits those who left the project."""
        major_version = (self.export.manifest.application_version or "").partition(".")[0]
        is_complete = major_version.isdecimal() and int(major_version) >= _FIRST_VERSION_WITH_FORMER_ANNOTATORS
        return not is_complete and user != CURATOR and user not in self._listed_users

    @cached_property
    def _listed_users(self) -> set[str]:
        return {user for _, user in self.export.annotator_states}

    @cached_property
    def identity(self) -> ProjectIdentity:
        documents = {
            str(self.ids[source.name]): f"{source.created}-{self._checksums.get(f'source/{source.name}')}"
            for source in self.export.manifest.source_documents
            if source.name in self.ids
        }
        return ProjectIdentity(self.export.manifest.created, documents)

    @cached_property
    def maybe_preannotated(self) -> set[str]:
        return {d.name for d in self.export.manifest.source_documents if not d.format.startswith(_BARE_FORMATS)}

    def load(self, document: str, user: str) -> CasFile:
        if user == CURATOR:
            return read_cas_download(self._inception.download_curation(self.project, self.ids[document]))
        if user != UPLOADER:
            with suppress(NotFoundError):  # The account was deleted, and only the export still has its copies.
                return read_cas_download(self._inception.download_annotations(self.project, self.ids[document], user))
        if isinstance(self._cas_loaders, WeltError):
            raise self._cas_loaders
        if (load := self._cas_loaders.get((document, user or NOBODY))) is None:
            raise NotFoundError("The project's export lacks it; check that it still exists.")
        return load()

    @property
    def has_uploads(self) -> bool:
        return not isinstance(self._cas_loaders, WeltError)

    @cached_property
    def _cas_loaders(self) -> dict[tuple[str, str], Callable[[], CasFile]] | WeltError:
        """Only the slow export, with XMI, has documents as they were uploaded. So a failure is remembered too."""
        try:
            return ProjectExport(self._download_export(with_xmi=True)).get_cas_loaders()
        except WeltError as error:
            self.timed_out = isinstance(error, ExportTimeoutError)
            return error

    def _download_export(self, *, with_xmi: bool) -> IO[bytes]:
        file = self._cleanup.enter_context(TemporaryFile(dir=self._scratch))  # noqa: SIM115
        self._inception.download_export(self.project, file, with_xmi=with_xmi)
        return file
