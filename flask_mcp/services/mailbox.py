"""Messages between requests, which may be on different workers."""

import logging
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from time import monotonic
from typing import Any

from flask_mcp import concurrency
from flask_mcp.definitions.settings import Settings
from flask_mcp.definitions.values.encoding import decode, encode
from flask_mcp.services.database import Database, failures, sources
from flask_mcp.services.database.own import own_transaction
from flask_mcp.services.database.transaction import Transaction
from flask_mcp.services.deadline import Deadline

Receiver = Callable[[Any], object]

_KEEP_MESSAGES = 600
_KEEP_NOTES = 24 * 3600
_LINGER = 5  # seconds that the reader outlives its last receiver
_POLL = 1  # in case a wake-up is lost
_MAX_LOCAL_TOPICS = 1000
_POST_LOCK = 0x6D63705F6D61696C


class Mailbox:
    """Reaches the receivers of this worker alone. It is all that an app without PostgreSQL has."""

    is_shared = False

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._receivers: dict[str, list[Receiver]] = {}
        self._notes: OrderedDict[str, dict[str, Any]] = OrderedDict()

    @contextmanager
    def receiving(self, topic: str, receiver: Receiver) -> Iterator[None]:
        """Hand `receiver`, which must not block, each message that is posted meanwhile."""
        with self._lock:
            self._receivers[topic] = [*self._receivers.get(topic, ()), receiver]
        try:
            self._get_ready()
            yield
        finally:
            with self._lock:
                self._receivers[topic] = [r for r in self._receivers[topic] if r is not receiver]
                if not self._receivers[topic]:
                    del self._receivers[topic]

    def send(self, topic: str, message: Any) -> None:
        """For one receiver. If that is in this worker, no other need hear of it."""
        if not self.deliver(topic, message):
            self.post(topic, message)

    def deliver(self, topic: str, message: Any) -> bool:
        """Hand a message to this worker's receivers. Says whether there were any."""
        receivers = self._receivers.get(topic, ())
        for receiver in receivers:
            receiver(message)
        return bool(receivers)

    def post(self, topic: str, message: Any, note: str | None = None) -> None:
        """Send a message. With `note`, also keep it for a day, in place of the last such note."""
        if note is not None:
            with self._lock:
                self._notes.setdefault(topic, {})[note] = message
                if len(self._notes) > _MAX_LOCAL_TOPICS:
                    self._notes.popitem(last=False)
        self.deliver(topic, message)

    def store(self, topic: str, message: Any, note: str | None, db: Transaction) -> None:
        """Post a message as part of a transaction on the mailbox's own database."""
        raise NotImplementedError

    def notes(self, topic: str) -> list[Any]:
        return list(self._notes.get(topic, {}).values())

    def is_working(self) -> bool:
        return True

    def _get_ready(self) -> None:
        pass


class PostgresMailbox(Mailbox):
    """Reaches every worker through one table. NOTIFY only says that it is time to read."""

    is_shared = True

    def __init__(self, database: Database, settings: Settings, logger: logging.Logger) -> None:
        super().__init__()
        # Settled now, as listeners and the reader work outside any app context.
        self._transaction = partial(own_transaction, database.home(shared=True), settings.timeout)
        url = settings.listen_url
        self._address: Any = sources.address_of(url) if url else database.home_address
        self._logger = logger
        self._reader: _Reader | None = None

    def post(self, topic: str, message: Any, note: str | None = None) -> None:
        with self._transaction(read_only=False) as db:
            self.store(topic, message, note, db)

    def store(self, topic: str, message: Any, note: str | None, db: Transaction) -> None:
        # The lock makes ids commit in order, so that a reader never steps over one. In a stricter
        # transaction, clearing up could collide with another's and fail the call.
        db.query(
            "SELECT pg_advisory_xact_lock(%s);"
            "DELETE FROM flask_mcp_mailbox WHERE topic = %s AND note = %s OR expires_at < now() "
            "AND current_setting('transaction_isolation') = 'read committed';"
            "INSERT INTO flask_mcp_mailbox (topic, note, message, expires_at) "
            "VALUES (%s, %s, %s, clock_timestamp() + %s * interval '1 second');"
            "NOTIFY flask_mcp",
            (
                *(_POST_LOCK, topic, note, topic, note, encode(message).decode()),
                _KEEP_MESSAGES if note is None else _KEEP_NOTES,
            ),
        )

    def notes(self, topic: str) -> list[Any]:
        with self._transaction(read_only=True) as db:
            rows = db.query(
                "SELECT message FROM flask_mcp_mailbox "
                "WHERE topic = %s AND note IS NOT NULL AND expires_at > now() ORDER BY id",
                [topic],
            )
        return [decode(message) for (message,) in rows]

    def is_working(self) -> bool:
        return self._reader is not None and self._reader.last_id is not None

    def _get_ready(self) -> None:
        with self._lock:
            reader, is_new = self._reader or _Reader(self._address), self._reader is None
            self._reader = reader
        if is_new:
            concurrency.spawn(lambda: self._read(reader))
        reader.tried.wait()

    def _read(self, reader: "_Reader") -> None:
        complained = False
        while self._is_wanted(reader):
            try:
                for batch in reader.batches():
                    complained = False
                    for topic, message in batch:
                        self.deliver(topic, decode(message))
                    if not self._is_wanted(reader):
                        return
            except Exception as error:
                if not complained:
                    cause = failures.hint(error) or str(error).strip()
                    self._logger.warning("The mailbox cannot be read: %s", cause)
                complained = True
                reader.tried.set()
                concurrency.sleep(_POLL / 2)

    def _is_wanted(self, reader: "_Reader") -> bool:
        with self._lock:
            if self._receivers:
                reader.wanted_at = monotonic()
            elif monotonic() - reader.wanted_at > _LINGER:
                self._reader = None
            return self._reader is reader


class _Reader:
    """A worker's one LISTEN connection. After a reconnect it goes on where it left off."""

    def __init__(self, address: Any) -> None:
        self._address = address
        self.last_id: int | None = None
        self.tried = threading.Event()
        self.wanted_at = monotonic()

    def batches(self) -> Iterator[list[tuple[str, str]]]:
        with closing(self._address.connect(5)) as connection:
            db = self._address.driver(connection, Deadline(math.inf))
            start = "LISTEN flask_mcp; SELECT coalesce(max(id), 0) FROM flask_mcp_mailbox"
            (newest,) = db.execute(start).fetchone()
            self.last_id = newest if self.last_id is None else self.last_id
            self.tried.set()
            while True:
                rows = db.execute(
                    "SELECT id, topic, message FROM flask_mcp_mailbox WHERE id > %s ORDER BY id",
                    [self.last_id],
                ).fetchall()
                self.last_id = rows[-1][0] if rows else self.last_id
                yield [(topic, message) for _, topic, message in rows]
                if not db.take_notifications():
                    concurrency.wait_for_socket(connection.fileno(), seconds=_POLL)
                    db.take_notifications()
