"""Progress and cancellation on SQLite, where a task that writes keeps all others from writing."""

from contextlib import suppress
from pathlib import Path


class Notes:
    """Small files beside the database, for as long as a task runs."""

    def __init__(self, database_file: str) -> None:
        self._folder = Path(f"{database_file}-tasks")

    def write(self, id: str, kind: str, text: str = "") -> None:
        with suppress(OSError):  # The task goes on all the same.
            self._folder.mkdir(mode=0o700, exist_ok=True)
            (draft := self._folder / f"{id}.{kind}.new").write_text(text, encoding="utf-8")
            draft.replace(self._folder / f"{id}.{kind}")

    def read(self, id: str, kind: str) -> str | None:
        try:
            return (self._folder / f"{id}.{kind}").read_text(encoding="utf-8")
        except OSError:
            return None

    def remove(self, id: str, kind: str) -> None:
        with suppress(OSError):
            (self._folder / f"{id}.{kind}").unlink()
