"""What the lower layers may know of the app that they serve."""

from typing import Any


class Host:
    """An adapter fills this in for its framework."""

    app: Any = None
    """The sender of signals."""

    def orm_session(self) -> Any:
        """The app's scoped session, if it has one that can be found."""

    def notes(self) -> dict[str, Any]:
        """The namespace in which the app keeps things for the present request."""
        return {}

    def is_debugging(self) -> bool:
        return False

    def report(self, exception: BaseException) -> None:
        """Tell the app's error trackers of an unexpected exception, as Flask does of a view's."""
