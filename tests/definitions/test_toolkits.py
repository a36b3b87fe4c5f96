"""Declaring toolkits, and what `flask mcp check` says of an app."""

import json
import subprocess
import sys

import pytest

from flask_mcp import MCP, Context, OAuth2ClientCredentials, Toolkit
from tests.support.processes import EXAMPLES, environment

MANIFEST = (EXAMPLES / "acme_orders/manifest.json").read_text()


def auth(**changes):
    fields = json.loads(MANIFEST)
    return {**fields, "auth": OAuth2ClientCredentials(**fields["auth"] | changes)}


def test_a_toolkits_things_are_listed_under_its_prefix_even_if_added_later(mcp, serve):
    kit = Toolkit("acme-orders", scopes=["knowledge:ingest"])
    kit.tool(lambda: "a", name="save", description="T.")
    mcp.register_toolkit(kit)
    kit.tool(lambda: "b", name="look", description="T.", mutating=False)
    kit.prompt(lambda: "c", name="ask", description="P.")
    wire = serve(mcp)
    hints = {name: tool["annotations"]["readOnlyHint"] for name, tool in wire.tools().items()}
    assert hints == {"acme-orders__save": False, "acme-orders__look": True}
    assert wire.call("acme-orders__look").value == "b"
    assert wire.request("prompts/get", {"name": "acme-orders__ask"}).result["messages"]
    with pytest.raises(ValueError, match="prefix included"):
        kit.tool(lambda: "", name="x" * 52, description="T.")
    with pytest.raises(ValueError, match="already registered"):
        mcp.register_toolkit(kit)
    with pytest.raises(ValueError, match="has no tools"):
        mcp.register_toolkit(Toolkit("empty"))


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"id": "a__b"}, "id:"),
        ({"id": "app"}, "reserved"),
        ({"secrets": "KEY"}, "secrets: must be a list"),
        ({"egress": ["https://a.example"]}, "egress:"),
        ({"egress": ["a.example:443"]}, "egress:"),
        ({"egress": ["*"]}, "egress:"),
        ({"internal_egress": ["billing:8080"]}, "internal_egress:"),
        ({"internal_egress": ["http://billing/api"]}, "internal_egress:"),
        ({"scopes": ["knowledge:write"]}, "scopes:"),
        ({"egres": []}, "egres:"),
        (auth(client_id_secret="OTHER"), "auth.client_id_secret"),
        (auth(client_secret_secret="OTHER"), "auth.client_secret_secret"),
        (auth(token_url="http://auth.acme.example/token"), "auth.token_url"),
        (auth(api_host="other.example"), "auth.api_host"),
    ],
)
def test_a_bad_declaration_names_its_field(fields, named):
    with pytest.raises((TypeError, ValueError), match=named):
        Toolkit(**{"id": "kit", **fields})


@pytest.mark.parametrize(
    "saved",
    [
        MANIFEST.encode("utf-8-sig"),
        MANIFEST.encode("utf-16"),
        MANIFEST.replace("\n", "\r\n").encode(),
        MANIFEST.replace('"egress"', '"Egress"').replace("api.acme", "API.Acme", 1).encode(),
        MANIFEST.replace("{", '{"description": "Ö", "version": "1",', 1).encode(),
    ],
    ids=["BOM", "UTF-16", "CRLF", "case", "more"],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "manifest.json").write_bytes(saved)
    clean = Toolkit.from_manifest(EXAMPLES / "acme_orders/manifest.json")
    assert vars(Toolkit.from_manifest(tmp_path)._powers) == vars(clean._powers)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "line 1"),
        ("[]", '"id"'),
        ('{"id": "a", "ID": "b"}', "twice"),
        ('{"id": "a", "auth": {}}', "token_url"),
    ],
)
def test_a_bad_manifest_names_its_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(ValueError, match=f"manifest.json: .*{cause}"):
        Toolkit.from_manifest(tmp_path / "manifest.json")


def test_check_reports_what_would_go_wrong(serve, db, tmp_path, monkeypatch):
    mcp = MCP(secrets=["KEY"], public=True)

    @mcp.tool(rate_limit="1/second")
    def use(ctx: Context):
        """Use."""

    wire = serve(mcp, database_url=db.url, vault_keys=["k" * 32])
    assert (result := wire.cli("check")).exit_code == 1 and "flask mcp db upgrade" in result.output
    wire.cli("db", "upgrade")
    assert "flask mcp secret set app KEY" in wire.cli("check").output
    wire.cli("secret", "set", "app", "KEY", "--tenant", "a", "--from-stdin", input="value")
    assert wire.cli("check", "--gunicorn", "-k gevent -w 2").output == "0 errors, 0 warnings.\n"
    (tmp_path / "gunicorn.conf.py").write_text("workers = 40\ntimeout = 10")
    monkeypatch.chdir(tmp_path)
    output = wire.cli("check").output
    assert "sync worker" in output and "timeout is 10 s" in output and "560 connections" in output


def test_the_core_loads_no_extra_and_installs_no_audit_hook():
    script = """if True:
        import sys
        sys.addaudithook = None
        import flask, flask_mcp
        mcp = flask_mcp.MCP(app := flask.Flask("x"), public=True)
        mcp.tool(lambda: 1, name="t", description="T.", output=int)
        assert mcp.test_client(app).call("t").structured == {"result": 1}
        heavy = "sqlalchemy gevent limits numpy jsonschema_rs jwt httpcore2".split()
        heavy.append("flask_mcp.services.knowledge")
        print([name for name in heavy if name in sys.modules])"""
    run = subprocess.run(
        [sys.executable, "-c", script], env=environment(), capture_output=True, text=True
    )
    assert run.stdout == "[]\n", run.stderr
