"""The tutorial starts here: an ordinary Flask app, which knows nothing of MCP."""

import os
import re

import click
from flask import Blueprint, Flask, redirect, render_template_string, request
from flask_login import LoginManager, UserMixin, current_user, login_required, login_user
from flask_sqlalchemy import SQLAlchemy
from flask_wtf import CSRFProtect
from werkzeug.security import check_password_hash, generate_password_hash

app = Flask(__name__)
app.config["SECRET_KEY"] = os.environ["SECRET_KEY"]
app.config["SQLALCHEMY_DATABASE_URI"] = os.environ.get("DATABASE_URL", "sqlite:///helpdesk.db")
db = SQLAlchemy(app)
CSRFProtect(app)
logins = LoginManager(app)
logins.login_view = "login"

LOGIN_PAGE = """<!doctype html><title>Log in</title>
<form method="post">
  <input type="hidden" name="csrf_token" value="{{ csrf_token() }}">
  <label>Email <input name="email"></label>
  <label>Password <input name="password" type="password"></label>
  <button>Log in</button>
</form>"""


class Customer(UserMixin, db.Model):
    id = db.Column(db.Integer, primary_key=True)
    email = db.Column(db.Text, unique=True, nullable=False)
    password_hash = db.Column(db.Text, nullable=False)


class Ticket(db.Model):
    id = db.Column(db.Integer, primary_key=True)
    owner_id = db.Column(db.ForeignKey(Customer.id), nullable=False)
    subject = db.Column(db.Text, nullable=False)


@logins.user_loader
def load_customer(customer_id):
    return db.session.get(Customer, int(customer_id))


@app.route("/login", methods=["GET", "POST"])
def login():
    found = db.session.scalar(db.select(Customer).filter_by(email=request.form.get("email")))
    if found is None or not check_password_hash(found.password_hash, request.form["password"]):
        return render_template_string(LOGIN_PAGE)
    login_user(found)
    back_to = request.args.get("next", "")  # Only to our own pages, never to another site.
    return redirect(back_to if re.match(r"/\w", back_to) else "/tickets")


tickets = Blueprint("tickets", __name__)


@tickets.get("/tickets")
@login_required
def index():
    """List your support tickets."""
    mine = db.select(Ticket).filter_by(owner_id=current_user.id).order_by(Ticket.id)
    return {"tickets": [{"id": t.id, "subject": t.subject} for t in db.session.scalars(mine)]}


@tickets.post("/tickets")
@login_required
def create():
    """Open a support ticket."""
    ticket = Ticket(owner_id=current_user.id, subject=request.json["subject"])
    db.session.add(ticket)
    db.session.commit()
    return {"id": ticket.id}, 201


app.register_blueprint(tickets)


@app.cli.command()
@click.argument("email")
@click.password_option()
def add_user(email, password):
    """Add a customer, and make the app's tables if they are missing."""
    db.create_all()
    db.session.add(Customer(email=email, password_hash=generate_password_hash(password)))
    db.session.commit()
