"""The database access that the shop had before it had tools."""

import hashlib
import secrets
from dataclasses import dataclass

import click
from flask import Flask, current_app
from flask.cli import AppGroup
from sqlalchemy import create_engine
from sqlalchemy.engine import make_url

cli = AppGroup("shop")


@dataclass
class Customer:
    id: int
    name: str


def init_app(app: Flask) -> None:
    url = make_url(app.config["MCP_DATABASE_URL"]).set(drivername="postgresql+psycopg2")
    app.extensions["engine"] = create_engine(url, pool_pre_ping=True)
    app.cli.add_command(cli)


def query(sql: str, *parameters: object) -> list:
    with current_app.extensions["engine"].begin() as connection:
        result = connection.exec_driver_sql(sql, parameters)
        return result.all() if result.returns_rows else []


def customer_by_token(token: str) -> Customer | None:
    rows = query("SELECT id, name FROM users WHERE token_hash = %s", _hashed(token))
    return Customer(*rows[0]) if rows else None


@cli.command()
def init() -> None:
    """Make the tables."""
    with current_app.open_resource("schema.sql", "r") as schema:
        query(schema.read())


@cli.command()
@click.argument("names", nargs=-1)
def add_user(names: tuple[str, ...]) -> None:
    """Add users, and print a token for each."""
    for name in names:
        token = secrets.token_hex(24)
        query("INSERT INTO users (name, token_hash) VALUES (%s, %s)", name, _hashed(token))
        click.echo(token)


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
