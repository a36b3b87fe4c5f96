"""What only the app's own JSON provider can encode, a tool may return as a view may."""

import json

from flask import current_app, has_app_context


def as_the_app_would(value: object) -> object:
    if not has_app_context():
        raise TypeError("There is no app whose JSON provider could be asked.")
    return json.loads(current_app.json.dumps(value))
