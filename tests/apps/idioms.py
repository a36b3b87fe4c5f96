"""An old app that runs a list of steps, as a view and as a tool. It reads ORM and DATABASE_URL.

The header X-Hooks says which of its hooks are on. `/outcome` gives and clears all that happened.
"""

import os
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial

from asgiref.sync import sync_to_async
from celery import Celery, signals
from flask import Flask, g, request

from flask_mcp import MCP
from tests.support.users import load_user

URL = os.environ["DATABASE_URL"]

app = Flask(__name__)
app.config.from_prefixed_env()
mcp = MCP(app)
effects = []
celery = Celery(broker="memory://")


@celery.task(name="job")
def job(name):
    pass


def is_on(hook):
    return hook in request.headers.get("X-Hooks", "").split()


class WithSQLAlchemy:
    def __init__(self):
        import sqlalchemy as sa
        from flask_sqlalchemy import SQLAlchemy
        from flask_sqlalchemy.track_modifications import models_committed

        app.config.update(SQLALCHEMY_DATABASE_URI=URL, SQLALCHEMY_TRACK_MODIFICATIONS=True)
        if URL.startswith("sqlite"):
            # As from SQLAlchemy 2 on. Without the pool, a streamed call runs the hooks twice.
            options = {"connect_args": {"check_same_thread": False}, "poolclass": sa.pool.QueuePool}
            app.config["SQLALCHEMY_ENGINE_OPTIONS"] = options
        db = SQLAlchemy(app)
        self.session, self.sa, self.duplicate = db.session, sa, sa.exc.IntegrityError
        self.outside = sa.create_engine(URL, poolclass=sa.pool.NullPool)

        class Row(db.Model):
            __tablename__ = "notes"
            name = db.Column(db.String(99), primary_key=True)
            note = db.Column(db.String(99))

        self.Row = Row
        sa.event.listen(db.session, "before_commit", self.note_what_is_new)
        sa.event.listen(db.session, "after_commit", self.index_it)
        models_committed.connect(self.tell, app, weak=False)
        app.teardown_request(lambda error: is_on("teardown") and not error and db.session.commit())

    def note_what_is_new(self, session):
        session.changes = [*session.new, *session.dirty]

    def index_it(self, session):
        effects.extend(sorted(f"indexed {row.name} {row.note}" for row in session.changes))
        session.changes = None

    def tell(self, sender, changes):
        effects.extend(sorted(f"told of {row.name}: {what}" for row, what in changes))

    def sql(self, statement):
        result = self.session.execute(self.sa.text(statement))
        return [list(row) for row in result] if result.returns_rows else None

    def add(self, name):
        self.session.add(self.Row(name=name, note=g.get("tenant")))

    def edit(self, name):
        for row in self.Row.query.order_by(self.Row.name).limit(1):
            row.note = name

    def delete(self, name):
        for row in self.Row.query.order_by(self.Row.name.desc()).limit(1):
            self.session.delete(row)

    def flush(self, name):
        self.session.flush()

    def commit(self, name):
        self.session.commit()

    def rollback(self, name):
        self.session.rollback()

    def remove(self, name):
        self.session.remove()

    def savepoint(self, name):
        self.sql("UPDATE notes SET note = note WHERE 1 = 0")  # sqlite3 begins only at a write.
        with self.session.begin_nested():
            self.add(name)

    def failed_savepoint(self, name):
        self.sql("UPDATE notes SET note = note WHERE 1 = 0")
        with suppress(self.duplicate), self.session.begin_nested():
            self.sql(f"INSERT INTO notes VALUES ('{name}', 'x'), ('{name}', 'y')")

    def caught_error(self, name):
        try:
            self.sql(f"INSERT INTO notes VALUES ('{name}', 'x'), ('{name}', 'y')")
        except self.duplicate:
            self.session.rollback()

    def callback(self, name):
        self.add(name)
        hear = partial(effects.append, f"called back {name}")
        self.sa.event.listen(self.session(), "after_commit", lambda session: hear(), once=True)
        self.session.commit()

    def is_committed(self, name):
        with self.outside.connect() as connection:
            return bool(
                connection.exec_driver_sql(f"SELECT 1 FROM notes WHERE name = '{name}'").all()
            )


class WithDjango:
    def __init__(self):
        if "+psycopg2" in URL:
            sys.modules["psycopg"] = None  # Django takes psycopg 3 if it can.
        from tests.support import django

        django.set_up(DATABASES={"default": django.settings_for(URL)})
        from django import db
        from django.db import models, transaction

        class Row(models.Model):
            name = models.CharField(max_length=99, primary_key=True)
            note = models.CharField(max_length=99, null=True)

            class Meta:
                app_label, db_table = "idioms", "notes"

        self.db, self.transaction, self.Row = db, transaction, Row
        models.signals.post_save.connect(self.index_later, weak=False)
        app.teardown_request(lambda error: "mcp" in request.path or db.close_old_connections())

    def index_later(self, instance, **_):
        self.transaction.on_commit(
            partial(effects.append, f"indexed {instance.name} {instance.note}")
        )

    def sql(self, statement):
        with self.db.connection.cursor() as cursor:
            cursor.execute(statement)
            return [list(row) for row in cursor.fetchall()] if cursor.description else None

    def add(self, name):
        self.Row.objects.create(name=name, note=g.get("tenant"))

    def edit(self, name):
        for row in self.Row.objects.order_by("name")[:1]:
            row.note = name
            row.save()

    def delete(self, name):
        for row in list(self.Row.objects.order_by("-name").iterator())[:1]:
            row.delete()

    def commit(self, name):
        with self.transaction.atomic(durable=True):
            pass

    flush = remove = commit

    def rollback(self, name):
        with self.transaction.atomic():
            self.add(name)
            self.transaction.set_rollback(True)

    def savepoint(self, name):
        with self.transaction.atomic(), self.transaction.atomic():
            self.add(name)

    def failed_savepoint(self, name):
        with self.transaction.atomic():
            self.add(name)
            with suppress(self.db.IntegrityError), self.transaction.atomic():
                self.add(name)

    def caught_error(self, name):
        with suppress(self.db.IntegrityError), self.transaction.atomic():
            self.add(name)
            self.add(name)

    def callback(self, name):
        with self.transaction.atomic():
            self.add(name)
            self.transaction.on_commit(partial(effects.append, f"called back {name}"))

    def is_committed(self, name):
        with ExitStack() as stack:
            stack.callback((other := self.db.connections.create_connection("default")).close)
            cursor = other.cursor()
            cursor.execute("SELECT 1 FROM notes WHERE name = %s", [name])
            return bool(cursor.fetchall())


orm = WithDjango() if os.environ["ORM"] == "django" else WithSQLAlchemy()


@signals.before_task_publish.connect
def look_as_a_worker_would(body, **_):
    (name,) = body[0]
    effects.append(f"job {name} finds its row: {orm.is_committed(name)}")


@mcp.token_loader
def look_up(token):
    return orm.sql("SELECT count(*) FROM notes") and load_user(token)


@app.before_request
def hooks():
    if request.path == "/steps":
        look_up("token-of-ann")
    if is_on("tenant"):
        g.tenant = "acme"
        if URL.startswith("postgres"):
            orm.sql("SELECT set_config('app.tenant', 'acme', false)")
    if is_on("last-seen"):
        orm.add("seen"), orm.commit("")
    if is_on("pending"):
        orm.add("pending"), orm.flush("")


def run(steps: list[str], pause: float = 0) -> dict:
    """Run steps."""
    read = []
    for number, step in enumerate(steps):
        if step == "read":
            read.append(orm.sql("SELECT count(*) FROM notes"))
        elif step == "tenant" and URL.startswith("postgres") and is_on("tenant"):
            read.append(orm.sql("SELECT current_setting('app.tenant')"))
        elif step == "enqueue":
            orm.add(name := f"job{number}"), orm.commit(""), job.delay(name)
        elif step != "tenant":
            getattr(orm, step)(f"{step}{number}")
    time.sleep(pause)
    return {"read": read}


mcp.tool(run, name="atomic", mutating=True)
mcp.tool(run, name="streamed", mutating=True, stream=True)
mcp.tool(run, name="as_it_goes", mutating=True, atomic=False)
mcp.tool(run, name="read_only")
app.add_url_rule("/steps", "steps", lambda: run(**request.json), methods=["POST"])


@mcp.tool(mutating=True)
def query(sql: str) -> str:
    """Run SQL."""
    return str(orm.sql(sql))


@mcp.tool(mutating=True)
async def query_in_turn(sql: str, fail: bool = False) -> str:
    """Run SQL as Django's async ORM does."""
    await sync_to_async(orm.sql)(sql)
    return str(1 / (not fail))


@app.get("/outcome")
def outcome():
    rows, happened = orm.sql("SELECT * FROM notes ORDER BY name"), effects[:]
    effects.clear(), orm.sql("DELETE FROM notes"), orm.commit("")
    return {"rows": rows, "effects": happened}
