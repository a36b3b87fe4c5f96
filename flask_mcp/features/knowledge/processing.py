"""Fetch, read and index the documents that are pending, outside any request.

A document is claimed with an advisory lock, which ends with its transaction. So runs may overlap
or be killed, and a tool that saves the document again meanwhile does not have to wait.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from time import monotonic
from typing import Any

from flask_mcp.features.knowledge import passages, tables
from flask_mcp.features.knowledge.documents import Owner, clean
from flask_mcp.features.knowledge.embeddings import Embeddings
from flask_mcp.features.knowledge.files import Files, Job, Outage
from flask_mcp.features.knowledge.saving import INDEXABLE
from flask_mcp.services.database import Database
from flask_mcp.services.database.transaction import Transaction

MAX_INTERRUPTIONS = 5
_TIME_TO_PROCESS = 12 * 3600
_TIME_FOR_A_ROUND = 30

_CLAIMED = "id = %s AND status = 'pending' AND pg_try_advisory_xact_lock(hashtextextended(%s, 0))"
_PENDING = "SELECT id::text FROM flask_mcp_documents WHERE status = 'pending'"
# The wait is as long as the trouble has lasted, so it doubles.
_NEXT_TRY = """clock_timestamp() + least(
    greatest(clock_timestamp() - failing_since, interval '30 seconds'), interval '1 hour')"""

Track = Callable[[list[Any]], AbstractContextManager[Iterable[Any]]]
"""Wraps the work that there is to do, as `click.progressbar` does."""


@dataclass(frozen=True)
class Processor:
    database: Database
    embeddings: Embeddings
    files: Files
    logger: logging.Logger

    def run(self, track: Track = nullcontext) -> dict[str, int]:
        """Try each pending document once. Gives how many are now in each status."""
        with self.database.own_transaction(read_only=True) as db:
            tables.check_model(db, self.embeddings)
            rows = db.query(f"{_PENDING} ORDER BY updated_at")
        with track(rows) as pending:
            found = Counter(self._process(id, "true") for (id,) in pending)
        return {status: found[status] for status in ("ready", "failed", "pending")}

    def run_a_round(self) -> bool:
        """Take some of the documents whose turn has come. Says whether there may be more."""
        is_due, ends_at, has_worked = "retry_at <= now()", monotonic() + _TIME_FOR_A_ROUND, False
        with self.database.own_transaction(read_only=True) as db:
            rows = db.query(f"{_PENDING} AND {is_due} ORDER BY retry_at, updated_at LIMIT 100")
        for (id,) in rows:
            has_worked |= self._process(id, is_due) is not None
            if monotonic() > ends_at:
                return True
        return has_worked

    def _process(self, id: str, condition: str) -> str | None:
        # Counted first and on its own, so that a file that kills the process is given up on.
        with self.database.own_transaction() as db:
            embeddings = tables.check_model(db, self.embeddings)
            if not db.change(
                "UPDATE flask_mcp_documents SET attempts = attempts + 1, "
                f"retry_at = now() + interval '30 seconds' WHERE {condition} AND {_CLAIMED}",
                (id, id),
            ):
                return None
        with self.database.own_transaction(seconds=_TIME_TO_PROCESS) as db:
            if not db.query(f"SELECT FROM flask_mcp_documents WHERE {_CLAIMED}", (id, id)):
                return None
            # Read anew: another run may have finished it between that snapshot and the lock.
            for tenant, user_id, version, attempts, *row in db.query(
                "SELECT tenant, user_id, updated_at::text, attempts, next_step, file_url, "
                "mime_type, capture_only, file, warning, coalesce(now() - failing_since, '0'), "
                f"{INDEXABLE} FROM flask_mcp_documents d WHERE id = %s AND status = 'pending'",
                [id],
            ):
                job = Job(passages.Indexable(*row[7:]), *row[:7])
                embedded = self._attempt(job, attempts, embeddings)
                return self._record(db, Owner(tenant, user_id), version, job, embeddings, embedded)
        return None

    def _attempt(
        self, job: Job, attempts: int, embeddings: Embeddings
    ) -> list[passages.Batch] | None:
        """Nothing is written meanwhile, so no row is locked."""
        if attempts > MAX_INTERRUPTIONS:
            job.fail(f"Processing was interrupted {MAX_INTERRUPTIONS} times.")
            return None
        try:
            self.files.bring_in(job)
        except Outage as outage:
            job.wait(str(outage))
            return None
        try:
            return list(passages.embed(embeddings, [job.document]))
        except Exception:  # The app's hook may raise anything, and its message may hold a key.
            self.logger.exception("The embedder failed. The document stays pending.")
            job.wait("The embedder failed. The cause is in the server's log.")
            return None

    def _record(
        self,
        db: Transaction,
        owner: Owner,
        version: str,
        job: Job,
        embeddings: Embeddings,
        embedded: list[passages.Batch] | None,
    ) -> str | None:
        """Unless the document was saved again or deleted meanwhile, or the model was changed."""
        document, is_waiting = job.document, job.status == "pending"
        if tables.check_model(db, self.embeddings) != embeddings or not db.change(
            "UPDATE flask_mcp_documents SET status = %s, next_step = %s, error = %s, warning = %s, "
            "file = coalesce(%s, file), mime_type = %s, file_text = %s, "
            f"page_starts = %s::integer[], attempts = 0, retry_at = {_NEXT_TRY}, "
            "failing_since = CASE WHEN %s THEN coalesce(failing_since, clock_timestamp()) END "
            "WHERE id = %s AND updated_at = %s::timestamptz",
            (
                *(job.status, job.next_step, clean(job.error), job.warning),
                *(job.file if job.is_file_new else None, job.mime_type, document.file_text),
                *(document.page_starts, is_waiting, document.id, version),
            ),
        ):
            return None
        if embedded is not None:
            passages.remove(db, [document.id])
            passages.insert(db, owner, embedded)
        return job.status
