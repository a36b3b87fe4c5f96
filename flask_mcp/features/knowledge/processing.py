"""Download and read the files that are pending, outside any request.

A document is claimed with an advisory lock, which ends with its transaction. So runs may overlap
or be killed, and a tool that saves the document again meanwhile does not have to wait.
"""

import mimetypes
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from time import monotonic
from typing import Any

import httpx2

from flask_mcp.definitions.errors import ToolError
from flask_mcp.features.knowledge import extraction, passages, tables
from flask_mcp.features.knowledge.documents import Owner, clean
from flask_mcp.features.knowledge.embeddings import Embeddings
from flask_mcp.features.knowledge.store import WHOLE_TEXT
from flask_mcp.services.database import Database
from flask_mcp.services.database.transaction import Transaction
from flask_mcp.services.egress import replies
from flask_mcp.services.egress.client import Client

MAX_ATTEMPTS = 5
_TIME_TO_DOWNLOAD = 300
_TIME_TO_PROCESS = 12 * 3600

_CLAIMED = "id = %s AND status = 'pending' AND pg_try_advisory_xact_lock(hashtextextended(%s, 0))"

Track = Callable[[list[Any]], AbstractContextManager[Iterable[Any]]]
"""Wraps the work that there is to do, as `click.progressbar` does."""


class AnyPublicHost:
    """The rules for a file, whatever its toolkit declared. The transport checks the address."""

    def may_reach(self, url: httpx2.URL) -> bool:
        return url.scheme in ("http", "https")

    def is_internal(self, url: httpx2.URL) -> bool:
        return False


@dataclass
class _Outcome:
    status: str = "ready"
    error: str | None = None
    file: bytes | None = None
    mime_type: str | None = None
    text: str | None = None
    counts_as_attempt: bool = True


@dataclass(frozen=True)
class Processor:
    database: Database
    embeddings: Embeddings
    client: Client
    speech_model: str

    def run(self, track: Track = nullcontext) -> dict[str, int]:
        """Try each pending document once. Gives how many are now in each status."""
        with self.database.own_transaction(read_only=True) as db:
            tables.check_model(db, self.embeddings)
            rows = db.query("SELECT id::text FROM flask_mcp_documents WHERE status = 'pending'")
        with track(rows) as pending:
            found = Counter(self._process(id) for (id,) in pending)
        return {status: found[status] for status in ("ready", "failed", "pending")}

    def _process(self, id: str) -> str | None:
        # Counted first and on its own, so that a file that kills the process is given up on.
        with self.database.own_transaction() as db:
            count = f"UPDATE flask_mcp_documents SET attempts = attempts + 1 WHERE {_CLAIMED}"
            if not db.change(count, (id, id)):
                return None
        with self.database.own_transaction(seconds=_TIME_TO_PROCESS) as db:
            if not db.query(f"SELECT FROM flask_mcp_documents WHERE {_CLAIMED}", (id, id)):
                return None
            # Read anew: another run may have finished it between that snapshot and the lock.
            for *wanted, attempts, version in db.query(
                "SELECT file_url, mime_type, capture_only, attempts, updated_at "
                "FROM flask_mcp_documents WHERE id = %s AND status = 'pending'",
                [id],
            ):
                return self._record(db, id, version, self._attempt(attempts, *wanted))
        return None

    def _attempt(self, attempts: int, *wanted: Any) -> _Outcome:
        if attempts > MAX_ATTEMPTS:
            return _Outcome("failed", f"Processing was interrupted {MAX_ATTEMPTS} times.")
        outcome = _Outcome()
        try:
            self._fetch_and_read(outcome, *wanted)
        except ToolError as error:
            may_pass = error.retryable and attempts < MAX_ATTEMPTS
            outcome.status, outcome.error = "pending" if may_pass else "failed", error.message
        except (extraction.Unreadable, httpx2.InvalidURL) as error:
            outcome.status, outcome.error = "failed", str(error)
        except (
            ImportError,
            OSError,
        ) as error:  # A missing extra or model is no fault of the file's.
            outcome.status, outcome.error, outcome.counts_as_attempt = "pending", str(error), False
        return outcome

    def _fetch_and_read(
        self, outcome: _Outcome, url: str, declared: str | None, capture_only: bool
    ) -> None:
        response = self.client.send(httpx2.Request("GET", url), monotonic() + _TIME_TO_DOWNLOAD)
        replies.check_status(response)
        outcome.file, outcome.mime_type = response.content, declared or _mime_type(response)
        if not capture_only:
            outcome.text = extraction.text_of(outcome.file, outcome.mime_type, self.speech_model)

    def _record(self, db: Transaction, id: str, version: Any, outcome: _Outcome) -> str | None:
        """Unless the document was saved again or deleted meanwhile."""
        tables.check_model(db, self.embeddings)
        for tenant, user_id, *document in db.query(
            "UPDATE flask_mcp_documents d SET status = %s, error = %s, file = coalesce(%s, file), "
            "mime_type = coalesce(%s, mime_type), file_text = coalesce(%s, file_text), "
            "attempts = attempts - %s WHERE id = %s AND updated_at = %s "
            f"RETURNING tenant, user_id, id::text, title, author, url, {WHOLE_TEXT}",
            (
                *(outcome.status, clean(outcome.error), outcome.file, outcome.mime_type),
                *(outcome.text, int(not outcome.counts_as_attempt), id, version),
            ),
        ):
            if outcome.text is not None:
                owner, indexable = Owner(tenant, user_id), passages.Indexable(*document)
                passages.index(db, self.embeddings, owner, [indexable])
            return outcome.status
        return None


def _mime_type(response: httpx2.Response) -> str:
    unknown = "application/octet-stream"
    served: str = response.headers.get("content-type", unknown)
    is_vague = served.lower().partition(";")[0].endswith("/octet-stream")
    return (mimetypes.guess_type(response.url.path)[0] or unknown) if is_vague else served
