"""An old-style app: Flask-SQLAlchemy, Flask-Login, CSRF, and views that commit for themselves.

Its last line and `agents.py` are all that was added for MCP.
"""

import hashlib

from flask import Flask, abort, flash, redirect, request, url_for
from flask_login import LoginManager, UserMixin, current_user, login_required
from flask_sqlalchemy import SQLAlchemy
from flask_wtf import CSRFProtect

app = Flask(__name__)
app.config.from_prefixed_env()  # FLASK_SECRET_KEY and FLASK_SQLALCHEMY_DATABASE_URI
db = SQLAlchemy(app)
CSRFProtect(app)
login_manager = LoginManager(app)
login_manager.login_view = "login"


class Account(UserMixin, db.Model):
    id = db.Column(db.Integer, primary_key=True)
    api_key_hash = db.Column(db.String(64), unique=True)

    @classmethod
    def by_api_key(cls, key):
        return cls.query.filter_by(api_key_hash=hashlib.sha256(key.encode()).hexdigest()).first()


class Ticket(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    owner_id = db.Column(db.ForeignKey("account.id"), nullable=False)
    subject = db.Column(db.String(200), nullable=False)
    is_open = db.Column(db.Boolean, default=True)

    def close(self):
        self.is_open = False
        db.session.commit()


def own_ticket(ticket_id):
    ticket = db.session.get(Ticket, ticket_id) or abort(404)
    return ticket if ticket.owner_id == current_user.id else abort(403)


@login_manager.user_loader
def load_account(account_id):
    return db.session.get(Account, int(account_id))


@app.route("/login")
def login():
    return "The login form."


@app.route("/tickets/<int:ticket_id>")
@login_required
def show_ticket(ticket_id):
    """Show one of your tickets."""
    ticket = own_ticket(ticket_id)
    return {"id": ticket.id, "subject": ticket.subject, "is_open": ticket.is_open}


@app.route("/tickets", methods=["POST"])
@login_required
def open_ticket():
    """Open a support ticket."""
    ticket = Ticket(owner_id=current_user.id, subject=request.form["subject"])
    db.session.add(ticket)
    db.session.commit()
    flash("Thank you.")
    return redirect(url_for("show_ticket", ticket_id=ticket.id))


from legacy import agents  # noqa: E402, F401
