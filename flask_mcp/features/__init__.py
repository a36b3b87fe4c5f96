"""What the library adds to a call. Each feature has a module or a folder, and is listed here."""

from flask_mcp.call import steps
from flask_mcp.call.feature import Feature
from flask_mcp.features import reports
from flask_mcp.features.announcements import Announcements
from flask_mcp.features.call_log import CallLog
from flask_mcp.features.idempotency import Idempotency
from flask_mcp.features.knowledge import Knowledge
from flask_mcp.features.metrics import Metrics
from flask_mcp.features.oauth import OAuth
from flask_mcp.features.rate_limits import RateLimits
from flask_mcp.features.result_size import ResultSize
from flask_mcp.features.secrets import Secrets
from flask_mcp.features.socket_guard import SocketGuard
from flask_mcp.features.tasks import Tasks

FEATURES: list[type[Feature]] = [
    # The steps of a call, from the outside in. The function itself is inside the last.
    CallLog,
    steps.Authorisation,
    Secrets,
    steps.RoomForALoop,
    steps.AroundCall,
    RateLimits,
    steps.Transactions,
    Idempotency,
    Tasks,
    ResultSize,
    SocketGuard,
    # These add no step.
    Announcements,
    Knowledge,
    OAuth,
    reports.ErrorTrackers,
    reports.LogLine,
    Metrics,
    reports.Signal,
]
