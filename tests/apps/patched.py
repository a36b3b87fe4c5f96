"""The workbench for Granian's gevent runtime, which leaves the patching to the app."""

from gevent import monkey

monkey.patch_all()

from tests.apps.workbench import app  # noqa: E402

__all__ = ["app"]
