"""Find what would go wrong in production, before it does."""

import os
import shlex
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import click
from flask import current_app

from flask_mcp.adapters.cli.database import components
from flask_mcp.adapters.cli.servers import with_mount
from flask_mcp.adapters.mount import Mount
from flask_mcp.call.runtime import Runtime
from flask_mcp.services.database import migrations
from flask_mcp.services.database.pool import most_connections
from flask_mcp.transport.methods.subscriptions import max_listeners


@click.command()
@click.option(
    "--gunicorn", metavar="ARGS", default="", help="As in '-c conf.py' or '-k gevent -w 2'."
)
@click.option("--granian", metavar="ARGS", help="As in '--interface wsgi --workers 2'.")
@with_mount
def check(mount: Mount, gunicorn: str, granian: str | None) -> None:
    """Report unset secrets, pending migrations and risky worker settings."""
    runtime = mount.runtime
    errors = [*_auth(runtime), *mount.problems(), *mount.problems_with_views()]
    errors += mount.authority.problems() if mount.authority else ()
    of_features = (error for each in runtime.features.values() for error in each.errors())
    errors += list(_pending(runtime)) or of_features
    warnings = [*_settings(runtime), *_workers(runtime, _gunicorn_config(gunicorn))]
    warnings += () if granian is None else _granian(runtime, _granian_options(granian))
    for line in [*(f"error: {e}" for e in errors), *(f"warning: {w}" for w in warnings)]:
        click.echo(line)
    click.echo(f"{len(errors)} errors, {len(warnings)} warnings.")
    if errors:
        raise click.exceptions.Exit(1)


def _auth(runtime: Runtime) -> Iterator[str]:
    server = runtime.server
    if not (server.token_loader or server.oauth or server.public):
        yield "Nothing is served. Add a @mcp.token_loader, or pass oauth= or public=True."


def _pending(runtime: Runtime) -> Iterator[str]:
    if not runtime.database.has_home:
        return
    needed = {name for name, feature in runtime.features.items() if feature.needs_tables()}
    with runtime.database.own_transaction(read_only=True) as db:
        for component, steps in components(runtime).items():
            if component in {"core", *needed} and migrations.pending(db, component, steps):
                yield f"The {component} tables have pending migrations. Run: flask mcp db upgrade"


def _settings(runtime: Runtime) -> Iterator[str]:
    if not current_app.secret_key:
        yield "There is no SECRET_KEY, so no tool can ask the user anything."
    for feature in runtime.features.values():
        yield from feature.warnings()


def _workers(runtime: Runtime, config: Any) -> Iterator[str]:
    if config is None:
        return
    settings, kind = runtime.settings, config.worker_class_str
    if kind == "sync":
        yield "A sync worker serves one call at a time and cannot ask a 2025 client. Use -k gevent."
        usual = {True: settings.stream_timeout, False: settings.timeout}
        longest = max((op.timeout or usual[op.stream] for op in runtime.server.catalog), default=0)
        if 0 < config.timeout <= longest:
            yield f"A call may take {longest:g} s, but gunicorn's timeout is {config.timeout} s."
    yield from _connections(runtime, config.workers)


def _granian(runtime: Runtime, options: dict[str, Any]) -> Iterator[str]:
    """It tells the app that it has many threads, whether or not that is so."""
    if options["interface"] != "wsgi":
        yield "Granian needs --interface wsgi."
    listeners = max_listeners(runtime.settings) if runtime.server.subscriptions else 0
    usual = (options["backpressure"] or options["backlog"] // options["workers"]) // 2
    if options.get("py_runtime") == "gevent":
        yield "Granian's gevent runtime is not supported. Use its threads, or gunicorn -k gevent."
    elif (options["blocking_threads"] or usual) < (needed := listeners + 2):
        yield (
            "Listeners, and a call that waits for a 2025 client's answer, could take all of "
            f"Granian's threads. Give it --blocking-threads {needed} or more."
        )
    yield from _connections(runtime, options["workers"])


def _connections(runtime: Runtime, workers: int) -> Iterator[str]:
    settings = runtime.settings
    if settings.database_url and runtime.database.is_home_postgres:
        with runtime.database.own_transaction(read_only=True) as db:
            ((allowed,),) = db.query("SHOW max_connections")
        needed = workers * (most_connections(settings.database_pool_size) + 1)
        if needed > int(allowed):
            yield f"The workers may open {needed} connections, but PostgreSQL allows {allowed}."


def _gunicorn_config(arguments: str) -> Any:
    """What gunicorn would make of these arguments, its config file and its environment."""
    is_described = (
        arguments or "GUNICORN_CMD_ARGS" in os.environ or os.path.exists("gunicorn.conf.py")
    )
    if not is_described or find_spec("gunicorn") is None:
        return None
    from gunicorn.app.base import Application
    from gunicorn.config import Config

    application = Application.__new__(Application)
    config = application.cfg = Config()
    given = config.parser().parse_args([*config.get_cmd_args_from_env(), *shlex.split(arguments)])
    if given.config or os.path.exists("gunicorn.conf.py"):
        application.load_config_from_file(given.config or "gunicorn.conf.py")
    for name, value in vars(given).items():
        if value is not None and name != "args":
            config.set(name.lower(), value)
    return config


def _granian_options(arguments: str) -> dict[str, Any]:
    """What Granian would make of these arguments and its environment."""
    if find_spec("granian") is None:
        raise click.UsageError("Granian is not installed.")
    from granian.cli import cli

    words = [*shlex.split(arguments), "app"]
    parsed = cli.make_context("granian", words, allow_extra_args=True, auto_envvar_prefix="GRANIAN")
    return dict(parsed.params)
