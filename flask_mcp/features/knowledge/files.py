"""Fetch a document's file and read it, and tell its own faults from outages."""

import mimetypes
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic

import httpx2

from flask_mcp.definitions.errors import ToolError
from flask_mcp.features.knowledge.documents import Status
from flask_mcp.features.knowledge.passages import Indexable
from flask_mcp.features.knowledge.reading import Reader, Unavailable
from flask_mcp.features.knowledge.reading.messages import Unreadable
from flask_mcp.services.egress import replies
from flask_mcp.services.egress.client import Client

PATIENCE = timedelta(days=7)
"""A host that has not answered for this long is taken to be gone."""
_TIME_TO_DOWNLOAD = 300
_STORED = "This is the stored copy, since the file could not be fetched again."


class Outage(Exception):
    """No fault of the document's. It waits, and keeps what has been got so far."""


@dataclass
class Job:
    """A pending document, as it changes on its way through `fetch`, `read` and `index`."""

    document: Indexable
    next_step: str
    file_url: str
    mime_type: str | None
    capture_only: bool
    file: bytes | None
    warning: str | None
    failing_for: timedelta
    status: Status = "ready"
    error: str | None = None
    is_file_new: bool = False

    def fail(self, error: str) -> None:
        self.status, self.error = "failed", error

    def wait(self, error: str) -> None:
        self.status, self.error = "pending", error


@dataclass(frozen=True)
class Files:
    client: Client
    reader: Reader

    def bring_in(self, job: Job) -> None:
        try:
            note = self._fetch(job) if job.next_step == "fetch" else None
            if job.next_step == "read":
                self._read(job)
            if note:
                job.warning = f"{(job.warning or '').partition(_STORED)[0]} {note}".strip()
        except Unavailable as error:
            raise Outage(str(error)) from error
        except Unreadable as error:
            job.fail(str(error))
            if job.document.file_text is not None:  # It must not replace a file that was readable.
                job.is_file_new, job.next_step = False, "fetch"

    def _fetch(self, job: Job) -> str | None:
        """Gives a note if the stored copy has to do."""
        try:
            request = httpx2.Request("GET", job.file_url)
            response = self.client.send(request, monotonic() + _TIME_TO_DOWNLOAD)
            replies.check_status(response)
        except (httpx2.InvalidURL, UnicodeError) as error:
            raise Unreadable(f"The file's URL is not valid: {error}") from error
        except ToolError as error:
            if error.retryable and job.failing_for < PATIENCE:
                raise Outage(error.message) from error
            if job.file is None:
                raise Unreadable(error.message) from error
            job.mime_type = job.mime_type or _by_name(request.url)
            is_read = job.capture_only or job.document.file_text is not None
            job.next_step = "index" if is_read else "read"
            return f"{_STORED} {error.message}"
        job.file, job.is_file_new, job.next_step = response.content, True, "read"
        job.mime_type = job.mime_type or _served(response)
        return None

    def _read(self, job: Job) -> None:
        if job.capture_only:
            job.document = job.document._replace(file_text=None, page_starts=None)
            job.warning = None
        else:
            found = self.reader.read(bytes(job.file or b""), job.mime_type)
            job.document = job.document._replace(
                file_text=found.text, page_starts=found.page_starts
            )
            job.mime_type, job.warning = job.mime_type or found.mime_type, found.warning
        job.next_step = "index"


def _served(response: httpx2.Response) -> str | None:
    served: str = response.headers.get("content-type", "")
    is_vague = not served or served.lower().partition(";")[0].endswith("/octet-stream")
    return _by_name(response.url) if is_vague else served


def _by_name(url: httpx2.URL) -> str | None:
    return mimetypes.guess_type(url.path)[0]
