"""How time and memory grow with an app, a document or a table. No web server is involved."""

import json
import logging
import multiprocessing
import re
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from itertools import count
from pathlib import Path
from time import perf_counter

import httpx2
import yaml
from flask import Flask
from flask.cli import ScriptInfo

from flask_mcp import MCP, Context, Toolkit, User
from tests.benchmarks import large_inputs
from tests.benchmarks.load import print_table
from tests.support.databases import MariaDB, SQLiteFile
from tests.support.oauth import Agent, Person, make_site
from tests.support.users import load_user
from tests.support.wire import Wire

METHODS = ("GET", "POST", "PUT")
QUIET = logging.getLogger("quiet")
LOG_COMMANDS = {  # with how many calls or tools each shows, if not all
    "logs": 100,
    "logs rare": 50,
    "logs --tool rare__tool": 50,
    "logs --user rare": 50,
    "logs --tenant rare": 50,
    "logs --errors": 50,
    "logs --since 2d --until 1d": 100,
    "logs --limit 0": None,
    "logs --json": None,
    "logs --summary --json": 41,
}


def apart(function, *arguments):
    """In a process of its own, so that one measurement leaves no cache or memory to the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def duration(seconds):
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1 if seconds >= 0.001 else 2}f} ms"


class Column(dict):
    @contextmanager
    def once(self, name, *, memory=False):
        """The memory is how far the block raised the process's peak above its size."""
        Path("/proc/self/clear_refs").write_text("5")
        before, started = megabytes("VmRSS"), perf_counter()
        yield
        self[name] = duration(perf_counter() - started)
        if memory:
            self[name] += f", {megabytes('VmHWM') - before:.0f} MB"

    def each(self, name, times, work):
        assert work()
        started = perf_counter()
        assert all(work() for _ in range(times))
        self[name] = duration((perf_counter() - started) / times)


def show(heading, columns):
    names = next(iter(columns.values()))
    print_table([heading, *columns], [[n, *(c[n] for c in columns.values())] for n in names])
    print()


def command(app, words, output):
    with redirect_stdout(output), redirect_stderr(StringIO()):
        app.cli.main(
            ["mcp", *words.split()], obj=ScriptInfo(None, lambda: app), standalone_mode=False
        )


def serve(app=None, **config):
    app = app or Flask("scale")
    app.config.update({f"MCP_{name.upper()}": value for name, value in config.items()})
    mcp = MCP(app, name="scale", logger=QUIET)
    mcp.token_loader(load_user)
    return app, mcp


def homes(cluster, sizes):
    """A new database of each kind that can hold the library's tables, for each size."""
    for size in sizes:
        yield f"PostgreSQL, {size:,}", cluster.new_database(), size
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            yield f"SQLite, {size:,}", SQLiteFile(Path(folder, "home.db")), size


def logging_in(db, size):
    site, column, addresses = make_site(db.url), Column(), count()
    site.logger.disabled = logging.getLogger("flask_mcp").disabled = True
    large_inputs.store_logins(db, site.name, size)

    def from_a_new_address(environ, start_response):  # One may register only 20 clients a minute.
        return site({**environ, "REMOTE_ADDR": f"127.0.1.{next(addresses)}"}, start_response)

    ann, agent = Person(site), Agent(site)
    column.each("registering a client", 100, lambda: Agent(from_a_new_address))
    column.each("a login: consent page, consent, token", 50, lambda: agent.log_in(ann))
    tokens = agent.log_in(ann)

    def refresh():
        tokens.update(answer := agent.refresh(tokens).json)
        return answer["access_token"]

    column.each("a refresh", 100, refresh)
    column.each("a call with the token", 200, lambda: agent.using(tokens).call("who").value)
    column.each(
        "a user's page of agents", 20, lambda: ann.get("/mcp/oauth/agents").status_code == 200
    )
    with column.once("`db prune`"):
        assert site.run_command("db", "prune").exit_code == 0
    return column


def exposing(make_app, size):
    column = Column()
    with column.once("the app's own start"):
        app = make_app(size)
    with column.once("`MCP(app)` and `expose_blueprint`"):
        blueprints, (_, mcp) = [name for name in app.blueprints if "kind" in name], serve(app)
        for name in blueprints:
            mcp.expose_blueprint(name, methods=METHODS)
    wire = Wire(app)
    with column.once("the first `tools/list`", memory=True):
        listed = wire.request("tools/list")
    assert len(listed.result["tools"]) == size
    column.each("a later one", 50, lambda: len(wire.request("tools/list").body) >= len(listed.body))
    with column.once("then `flask mcp tools`"):
        command(app, "tools", output := StringIO())
    assert output.getvalue().count("\n") == size + 1
    column.each("a call", 200, lambda: wire.call("kind7_one", id=1).value == large_inputs.ROW)
    return column


def write_document(path, size):
    document = large_inputs.document(size)
    is_json = path.suffix == ".json"
    path.write_text(
        json.dumps(document) if is_json else yaml.dump(document, Dumper=yaml.CSafeDumper)
    )


def importing(path, size):
    (app, mcp), column = serve(), Column({"the file": f"{path.stat().st_size / 1e6:.1f} MB"})
    with column.once("`from_openapi` and `register_toolkit`", memory=True):
        kit = Toolkit.from_openapi("api", path, base_url="https://api.example", methods=METHODS)
        mcp.register_toolkit(kit)
    with column.once("the first `tools/list`"):
        listed = Wire(app).request("tools/list")
    assert len(listed.result["tools"]) == min(size, 1000)
    api = httpx2.MockTransport(lambda request: httpx2.Response(200, json=large_inputs.ROW))
    client = mcp.test_client(app, User(1), transport=api)

    def call():
        return not client.call("api__change7", id="1", field0="new").is_error

    with column.once("a tool's first call"):
        assert call()
    column.each("a later one", 200, call)
    return column


def documents(sizes):
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("JSON", "YAML"):
            for size in sizes:
                apart(write_document, path := Path(folder, f"api.{kind.lower()}"), size)
                yield f"{kind}, {size:,}", apart(importing, path, size)


def upgrade(url):
    command(serve(database_url=url)[0], "db upgrade", StringIO())


def reading_the_log(url, words, expected):
    (app, _), column = serve(database_url=url, call_log=True), Column()
    with tempfile.TemporaryFile("w+") as output:
        with column.once(f"`{words}`", memory=True):
            command(app, words, output)
        output.seek(0)
        assert sum(not line.startswith(" ") for line in output) == expected, words
    return column


def pruning_the_log(url, size):
    (app, _), column = serve(database_url=url, call_log_ttl=10 * large_inputs.DAY), Column()
    with column.once("`db prune` of half", memory=True):
        command(app, "db prune", output := StringIO())
    assert 0.49 < int(output.getvalue().split()[1]) / size < 0.51
    return column


def call_log(db, size):
    apart(upgrade, db.url)
    large_inputs.store_calls(db, "scale", size)
    column = {}
    for words, expected in LOG_COMMANDS.items():
        column |= apart(reading_the_log, db.url, words, expected or size)
    return column | apart(pruning_the_log, db.url, size)


def on_a_driver(db, url):
    db("CREATE TABLE things (id integer, name varchar(99))")
    db("CREATE TABLE added (id integer, name varchar(99))")
    db("INSERT INTO things VALUES " + ", ".join(f"({n}, 'thing {n}')" for n in range(1000)))
    (app, mcp), column = serve(database_url=url), Column()
    mark = "?" if url.startswith("sqlite") else "%s"

    @mcp.tool
    def read(ctx: Context, size: int):
        """Give some rows."""
        return {"rows": ctx.db.execute(f"SELECT * FROM things LIMIT {mark}", [size]).fetchall()}

    @mcp.tool(mutating=True)
    def write(ctx: Context, size: int):
        """Add some rows, one at a time."""
        insert = f"INSERT INTO added VALUES ({mark}, {mark})"
        return {"rows": [ctx.db.execute(insert, [n, "new"]).rowcount for n in range(size)]}

    wire = Wire(app)
    mcp.tool(lambda: "ok", name="idle", description="Do nothing.")
    column.each("a call with no database", 300, lambda: wire.call("idle").value)
    for tool, size in (("read", 20), ("read", 200), ("write", 1), ("write", 10)):
        column.each(
            f"a {tool} of {size} row{'s' * (size > 1)}",
            300,
            lambda tool=tool, size=size: len(wire.call(tool, size=size).value["rows"]) == size,
        )
    return column


def drivers(cluster):
    with ExitStack() as stack:
        for name in ("psycopg2", "psycopg"):
            yield name, apart(on_a_driver, db := cluster.new_database(), db.url_for(name))
        db = SQLiteFile(Path(stack.enter_context(tempfile.TemporaryDirectory()), "things.db"))
        yield "SQLite", apart(on_a_driver, db, db.url)
        if shutil.which("mariadbd"):
            db = stack.enter_context(MariaDB()).new_database()
            yield "PyMySQL", apart(on_a_driver, db, db.url)
        else:
            print("PyMySQL is left out, as mariadbd is not on the path.\n")


def logins(cluster):
    for name, db, size in homes(cluster, (10, 100_000)):
        yield name, apart(logging_in, db, size)


def views():
    for name, make in (("Flask", large_inputs.plain_app), ("smorest", large_inputs.smorest_app)):
        for size in (100, 1000):
            yield f"{name}, {size:,}", apart(exposing, make, size)


def call_logs(cluster):
    for name, db, size in homes(cluster, (100_000, 1_000_000)):
        yield name, call_log(db, size)


def main(cluster):
    show("With so many stored logins", dict(logins(cluster)))
    show("With so many exposed views", dict(views()))
    show("With so many OpenAPI operations", dict(documents((200, 2000))))
    show("With so many stored calls", dict(call_logs(cluster)))
    show("On each driver", dict(drivers(cluster)))
