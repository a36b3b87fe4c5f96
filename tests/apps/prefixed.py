"""The journal example under a path prefix, outside which nothing reaches it."""

import journal
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware

app = DispatcherMiddleware(NotFound(), {"/v1": journal.app})
