"""Print what a client needs in order to reach the server."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import click

from flask_mcp.adapters.cli.servers import with_mount
from flask_mcp.adapters.mount import Mount

_TOKEN_VARIABLE = "MCP_TOKEN"


@dataclass(frozen=True)
class _Target:
    name: str
    url: str
    token: str | None
    """`None` if the client logs in by itself, or need not."""

    def entry(self, **fields: str) -> dict[str, Any]:
        headers = {"headers": {"Authorization": f"Bearer {self.token}"}} if self.token else {}
        return {self.name: {**fields, **headers}}


Advice = tuple[str, str]
"""Where to put it, and what."""


def _claude_code(target: _Target) -> Advice:
    header = ["--header", f"Authorization: Bearer {target.token}"] if target.token else []
    command = ["claude", "mcp", "add", "--transport", "http", target.name, target.url, *header]
    return "Run:", shlex.join(command)


def _codex(target: _Target) -> Advice:
    command = ["codex", "mcp", "add", target.name, "--url", target.url]
    if not target.token:
        return "Run:", shlex.join(command)
    export = f"export {_TOKEN_VARIABLE}={shlex.quote(target.token)}"
    return "Run:", f"{export}\n{shlex.join([*command, '--bearer-token-env-var', _TOKEN_VARIABLE])}"


def _cursor(target: _Target) -> Advice:
    return "Add to .cursor/mcp.json:", _json(mcpServers=target.entry(url=target.url))


def _vscode(target: _Target) -> Advice:
    return "Add to .vscode/mcp.json:", _json(servers=target.entry(type="http", url=target.url))


def _bridged(where: str) -> Callable[[_Target], Advice]:
    def advise(target: _Target) -> Advice:
        arguments = ["-y", "mcp-remote", target.url]
        entry: dict[str, Any] = {"command": "npx", "args": arguments}
        if urlsplit(target.url).scheme == "http":
            arguments.append("--allow-http")
        if target.token:  # In a variable, as some clients split an argument at its spaces.
            arguments += ["--header", "Authorization:${AUTHORIZATION}"]
            entry["env"] = {"AUTHORIZATION": f"Bearer {target.token}"}
        return f"Add to {where}. The bridge needs Node.js.", _json(mcpServers={target.name: entry})

    return advise


def _hosted(target: _Target) -> Advice:
    if target.token:
        raise ValueError("This client cannot send a token. Pass oauth=OAuthServer() to MCP.")
    if urlsplit(target.url).scheme != "https":
        raise ValueError("This client calls from the internet. Pass the HTTPS address as --url.")
    return "In its settings, add a custom connector with this address:", target.url


_CLIENTS: dict[str, Callable[[_Target], Advice]] = {
    "chatgpt": _hosted,
    "claude": _hosted,
    "claude-code": _claude_code,
    "claude-desktop": _bridged("claude_desktop_config.json"),
    "codex": _codex,
    "cursor": _cursor,
    "stdio": _bridged("the client's settings"),
    "vscode": _vscode,
}


@click.command()
@click.argument("client", type=click.Choice(list(_CLIENTS), case_sensitive=False))
@click.option("--url", help="The endpoint's outside address. By default, that of `flask run`.")
@click.option("--token", help="A bearer token, in place of logging in.")
@with_mount
def connect(mount: Mount, client: str, url: str | None, token: str | None) -> None:
    """Print the command or the settings that connect a client."""
    server = mount.runtime.server
    base = (server.oauth and server.oauth.base_url) or "http://127.0.0.1:5000"
    address = urlsplit(url or base.rstrip("/") + mount.path)
    if address.scheme not in ("http", "https") or not address.netloc:
        raise ValueError("--url must look like https://example.com/mcp.")
    if not (server.public or mount.endpoint.auth.resource.has_issuer):
        token = token or "YOUR_TOKEN"
    name = "-".join(server.name.split())
    url = address._replace(path=address.path.rstrip("/") or mount.path).geturl()
    where, what = _CLIENTS[client](_Target(name, url, token))
    click.echo(where, err=True)  # so that the rest can be piped
    click.echo(what)


def _json(**fields: Any) -> str:
    return json.dumps(fields, indent=2)
