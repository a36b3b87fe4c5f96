"""Other WSGI servers, and what stands before and behind them."""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.postgres import Database
from tests.support.processes import (
    ROOT,
    Process,
    eventually,
    flask,
    free_port,
    granian,
    gunicorn,
    unprivileged,
)
from tests.support.wire import HANDSHAKE, Wire
from tests.support.workbench import APP, workbench_database

pytestmark = pytest.mark.slow


@pytest.fixture
def db(cluster):
    database = workbench_database(cluster)
    yield database
    database.terminate()


@pytest.fixture
def folder():
    """One that an unprivileged server may use."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        yield Path(name)


def waitress(db, folder):
    command = [sys.executable, "-m", "waitress", f"--listen=127.0.0.1:{(port := free_port())}", APP]
    return Process(command, port, {"DATABASE_URL": db.url})


def uwsgi(db, folder, options="--threads 4 --processes 2"):
    program, port = Path(sys.executable).with_name("uwsgi"), free_port()
    options = (
        f"--http-socket 127.0.0.1:{port} --master --need-app -H {sys.prefix} -w {APP} {options}"
    )
    return Process([program, *options.split()], port, {"DATABASE_URL": db.url})


def mod_wsgi(db, folder, pass_authorization="On"):
    shutil.copytree(ROOT / "tests", folder / "tests")
    (folder / "app.wsgi").write_text("from tests.apps.workbench import app as application")
    modules = "".join(
        f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"
        for name in ("mpm_event", "authz_core", "wsgi")
    )
    (folder / "httpd.conf").write_text(
        f"""{modules}
        ServerName localhost
        Listen 127.0.0.1:{(port := free_port())}
        PidFile {folder}/pid
        ErrorLog "|/bin/cat"
        WSGISocketPrefix {folder}/wsgi
        WSGIDaemonProcess app threads=4 home={folder} python-path={os.environ["MOD_WSGI_PACKAGES"]}
        WSGIScriptAlias / {folder}/app.wsgi process-group=app application-group=%{{GLOBAL}}
        WSGIPassAuthorization {pass_authorization}
        """
    )
    command = ["apache2", "-d", folder, "-f", "httpd.conf", "-DFOREGROUND"]
    env = {
        "DATABASE_URL": db.url,
        "PYTHONPATH": "",
        "HOME": str(folder),
        "PATH": "/usr/sbin:/usr/bin",
    }
    return Process(command, port, env, cwd=folder, **unprivileged())


def works_in_full(url, db):
    """Calls, streams that are not buffered, cancellation, and a 2025 question."""
    wire = Wire(url)
    assert wire.call("plain").value == wire.call("later", name="a").value == "ann ann ann"
    assert Wire(url, token=None).call("plain").status == 401
    with wire.call("streamed_query", name="b", sql="SELECT pg_sleep(600)") as stream:
        assert stream.next()["params"]["progress"] == 1
    eventually(lambda: not db.backends("xact_start IS NOT NULL"))
    old = Wire(url, HANDSHAKE).connect()
    stream = old.call("confirm", name="c")
    old.send({"id": stream.next()["id"], "result": {"action": "accept", "content": {"sure": True}}})
    assert stream.value == "True ann ann ann"
    assert db("SELECT name FROM things ORDER BY name") == [("a",), ("c",)]


@pytest.mark.parametrize("start", [waitress, uwsgi, mod_wsgi])
def test_other_servers(start, db, folder):
    with start(db, folder) as server:
        works_in_full(server.url, db)


def test_mod_wsgi_that_strips_the_token_is_named_in_the_log(db, folder):
    with mod_wsgi(db, folder, "Off") as server:
        assert Wire(server.url).call("plain").status == 401
        eventually(lambda: "WSGIPassAuthorization" in server.log())


def test_uwsgi_without_threads_streams_and_is_named_in_the_log(db, folder):
    with uwsgi(db, folder, "--processes 1") as server:
        assert Wire(server.url).call("streamed_query", name="a").value == "ann ann ann"
        assert "--threads" in server.log()


def test_granian_under_a_prefix_and_on_a_unix_socket_behind_nginx(db, folder):
    options = "--interface wsgi --url-path-prefix /shop --workers 2"
    options += f" --uds {folder}/socket --uds-permissions 666 {APP}"
    command = [sys.executable, "-m", "granian", *options.split()]
    with (
        nginx(folder, f"http://unix:{folder}/socket:", 60) as origin,
        Process(command, urlsplit(origin).port, {"DATABASE_URL": db.url}) as server,
    ):
        eventually(lambda: server.log().count("Started worker") == 2, 120)
        works_in_full(url := f"{origin}/shop/mcp", db)
        listener = Wire(url).request("subscriptions/listen", {"notifications": {}})
        server.process.terminate()
        assert "stopping" in listener.messages[1]["params"]["reason"]
        eventually(lambda: server.process.poll() == 0)


@pytest.mark.parametrize("oddity", ["USUAL", "METRICS_PORT", "PROXY_FIX"])
def test_granian_stops_the_moment_after_its_first_listener_came(db, oddity):
    with granian(APP, DATABASE_URL=db.url, **{oddity: "1"}) as server:
        wanted, proxy = {"notifications": {}}, {"X-Forwarded-Port": "443"}
        listener = Wire(server.url).request("subscriptions/listen", wanted, proxy)
        server.process.terminate()
        assert "stopping" in listener.messages[1]["params"]["reason"]
        eventually(lambda: server.process.poll() == 0)


def test_check_knows_granians_options(db):
    def check(arguments, **env):
        env["DATABASE_URL"] = db.url
        return flask(APP, "mcp", "check", "--granian", arguments, env=env, check=True).stdout

    assert "0 warnings" in check("--interface wsgi --blocking-threads 4 shop:app")
    assert "0 warnings" in check("--blocking-threads 4", GRANIAN_INTERFACE="wsgi")
    assert "not supported" in check("--interface wsgi --py-runtime gevent")
    output = check("--workers 10 --backpressure 6")
    assert "--interface wsgi" in output and "threads 4 or" in output and "allows 200" in output


@contextmanager
def nginx(folder, upstream, patience=1):
    paths = "".join(
        f"{kind}_temp_path {folder};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"""daemon off; pid {folder}/pid; error_log stderr; events {{}}
        http {{ access_log off; {paths}
            server {{
                listen 127.0.0.1:{(port := free_port())};
                location /shop/ {{
                    proxy_pass {upstream};
                    proxy_set_header Host $http_host;
                    proxy_read_timeout {patience}s;
                }}
            }}
        }}"""
    )
    with Process(["nginx", "-e", "stderr", "-c", folder / "nginx.conf"], port) as proxy:
        yield proxy.base


def test_behind_nginx_under_a_prefix(db, folder):
    env = {
        "DATABASE_URL": db.url,
        "SCRIPT_NAME": "/shop",
        "FLASK_MCP_AUTHORIZATION_SERVERS": "https://login.example",
    }
    with (
        gunicorn(APP, "-k gevent -w 2 --preload", **env) as server,
        nginx(folder, server.base) as origin,
    ):
        works_in_full(url := f"{origin}/shop/mcp", db)
        silent = Wire(url).call("streamed_query", name="d", sql="SELECT pg_sleep(2)")
        assert silent.value == "ann ann ann" and silent.heartbeats
        challenge = Wire(url, token=None).call("plain").headers["WWW-Authenticate"]
        assert Wire(challenge.split('"')[1]).send(method="GET").json["resource"] == url


@contextmanager
def pgbouncer(db, folder, cluster, size):
    (folder / "users").write_text('"postgres" ""')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={cluster.port}\n"
        "[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {(port := free_port())}\nunix_socket_dir =\npool_mode = transaction\n"
        f"default_pool_size = {size}\nauth_type = trust\nauth_file = {folder}/users"
    )
    with Process(["pgbouncer", folder / "pgbouncer.ini"], port, **unprivileged()):
        yield db.url.replace(f":{cluster.port}/", f":{port}/")


def test_through_pgbouncer_in_transaction_mode(db, folder, cluster):
    with (
        pgbouncer(db, folder, cluster, 2) as url,
        gunicorn(APP, DATABASE_URL=url, FLASK_MCP_LISTEN_URL=db.url) as server,
    ):
        works_in_full(server.url, db)
        first, again = (Wire(server.url).call("once", request_id="1").value for _ in range(2))
        assert first == again


def test_through_pgbouncer_no_session_is_changed_for_its_other_clients(db, folder, cluster):
    with pgbouncer(db, folder, cluster, 1) as url, gunicorn(APP, DATABASE_URL=url) as server:
        other, wire = Database(url), Wire(server.url)
        other("SET app.theirs = 'kept'")
        wire.call("query", sql="SET app.ours = 'x'; PREPARE ours AS SELECT 1; SELECT 1")
        assert wire.call("query", sql="SELECT pg_advisory_lock(5)").value == ""
        left = "(SELECT count(*) FROM pg_prepared_statements) + (SELECT count(*) FROM pg_locks "
        assert other(
            "SELECT current_setting('app.theirs'), current_setting('app.ours'), "
            f"{left} WHERE locktype = 'advisory')"
        ) == [("kept", "", 0)]


def test_workers_share_a_rate_limit_through_redis(db, folder):
    port = free_port()
    env = {"DATABASE_URL": db.url, "FLASK_MCP_RATE_LIMIT_STORAGE": f"redis://127.0.0.1:{port}"}
    redis = Process(
        ["redis-server", "--port", str(port), "--bind", "127.0.0.1", "--dir", folder], port
    )
    with redis, gunicorn(APP, "-k gevent", **env) as one, gunicorn(APP, "-k sync", **env) as other:
        refused = [Wire(each.url).call("limited").result["isError"] for each in (one, other) * 3]
    assert refused == [False] * 3 + [True] * 3
