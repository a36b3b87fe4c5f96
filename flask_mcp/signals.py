"""Signals that an app can connect to, as it does to Flask's own."""

from blinker import Namespace

__all__ = ["call_finished"]

call_finished = Namespace().signal("call-finished")
"""Sent by the app once for each call, whatever came of it, with a `CallRecord` as `call=`."""
