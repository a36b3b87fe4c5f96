"""The vault, the other sources of secrets, and redaction."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flask_mcp import Context, ToolError, Toolkit, User
from flask_mcp.services.redaction import Redactor
from tests.support.processes import flask

SET = ("secret", "set", "kit", "KEY", "--from-stdin")


@pytest.fixture
def kit(mcp):
    kit = Toolkit("kit", secrets=["KEY"])

    @kit.tool
    def peek(ctx: Context, name: str = "KEY", required: bool = False):
        """Give a secret backwards, which redaction does not see."""
        secret = ctx.require_secret(name) if required else ctx.secret(name)
        return "unset" if secret is None else secret[::-1]

    mcp.register_toolkit(kit)
    return kit


@pytest.fixture(params=["postgresql", "sqlite"])
def url(request, db, tmp_path):
    return db.url if request.param == "postgresql" else f"sqlite:///{tmp_path}/vault.db"


@pytest.fixture
def wire(mcp, kit, serve, url):
    return serve(mcp, database_url=url, vault_keys=["first key"], upgrade=True)


def peek(wire, user="ann"):
    return wire.as_user(user).call("kit__peek").value[::-1]


def test_the_narrowest_value_wins(wire):
    for owner in ("", "--tenant a", "--tenant a --user 7", "--user 7"):
        assert wire.cli(*SET, *owner.split(), input=f"\ufeffö {owner}.\r\n").exit_code == 0
    seen = [peek(wire, user) for user in ("7@a", "8@a", "7@b", "7", "8")]
    assert seen == ["ö --tenant a --user 7.", "ö --tenant a.", "ö .", "ö --user 7.", "ö ."]
    listed = wire.cli("secret", "list").output
    assert len(listed.splitlines()) == 5 and "ö" not in listed
    assert wire.cli("secret", "delete", "kit", "KEY", "--user", "7").exit_code == 0
    assert wire.cli("secret", "delete", "kit", "KEY", "--user", "7").exit_code == 1
    assert peek(wire, "7") == "ö ."


def test_unset_and_undeclared_secrets(wire, log):
    assert wire.call("kit__peek").value == "unset"
    error = wire.call("kit__peek", required=True).error
    assert not error["retryable"] and error["message"].endswith("flask mcp secret set kit KEY")
    assert wire.call("kit__peek", name="OTHER").error["code"] == "INTERNAL_ERROR"
    assert "Add it to secrets=" in log.text


def test_set_prompts_and_refuses_mistakes(wire):
    assert "typed" not in wire.cli("secret", "set", "kit", "KEY", input="typed\n").output
    for words, text in [
        ((*SET, "value"), "x"),
        (SET, "\n"),
        (("secret", "set", "kit", "KYE"), "x"),
    ]:
        assert wire.cli(*words, input=text).exit_code != 0
    assert peek(wire) == "typed"


def test_keys_rotate(mcp, wire, serve, url):
    wire.cli(*SET, input="value")
    both = serve(mcp, database_url=url, vault_keys=["second key", "first key"])
    second = serve(mcp, database_url=url, vault_keys="second key")
    assert "MCP_VAULT_KEYS" in second.cli("secret", "rotate").output
    assert peek(both) == "value" and both.cli("secret", "rotate").exit_code == 0
    assert peek(second) == "value" and wire.call("kit__peek").error


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_a_ciphertext_moved_to_another_row_does_not_decrypt(wire, db, log):
    wire.cli(*SET, "--user", "ann", input="private")
    assert "private" not in str(db("SELECT * FROM flask_mcp_secrets"))
    db("UPDATE flask_mcp_secrets SET user_id = 'bob'")
    assert wire.as_user("bob").call("kit__peek").error["code"] == "INTERNAL_ERROR"
    assert "does not decrypt" in log.text


def test_upgrades_may_run_at_once(url, tmp_path):
    (tmp_path / "app.py").write_text(
        "import flask, flask_mcp\nflask_mcp.MCP(app := flask.Flask('x'))"
    )
    with ThreadPoolExecutor(3) as pool:
        runs = pool.map(
            lambda _: flask(f"{tmp_path}/app.py", "mcp", "db", "upgrade", "--url", url), range(3)
        )
    assert sorted(run.stdout.splitlines()[0] for run in runs) == [
        *["core: already at version 1"] * 2,
        "core: upgraded to version 1",
    ]


def test_without_a_vault_a_loader_or_the_environment_has_them(mcp, kit, serve, monkeypatch):
    wire = serve(mcp)
    monkeypatch.setenv("KEY", "the app's own")
    assert "export MCP_SECRET_KIT__KEY=" in wire.call("kit__peek", required=True).error["message"]
    monkeypatch.setenv("MCP_SECRET_KIT__KEY", "from the environment")
    mcp.secret_loader(lambda toolkit, name, user: f"{toolkit} {name}" if user.id == "bob" else None)
    assert (peek(wire), peek(wire, "bob")) == ("from the environment", "kit KEY")


def forms(secret):
    escaped = [json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]]
    return [secret, quote(secret), quote(secret, safe=""), quote_plus(secret), *escaped]


def strings_in(value):
    """Every string in a value, and in any JSON that those hold."""
    if isinstance(value, str):
        yield value
        value = json.loads(value) if value.startswith('{"') else None
    for item in (
        [*value, *value.values()]
        if isinstance(value, dict)
        else value
        if isinstance(value, list)
        else ()
    ):
        yield from strings_in(item)


def test_no_planted_secret_reaches_a_reply_or_a_log(mcp, kit, serve, log):
    @kit.tool(stream=True)
    def leak(ctx: Context, form: int, way: str):
        """Leak."""
        text = f"<{forms(ctx.secret('KEY'))[form]}> <{token}>"
        ctx.log(text, nested={"list": [text]}, odd=ValueError(text))
        ctx.logger.warning("%s", text, exc_info=ValueError(text))
        ctx.notify("info", {"text": text})
        ctx.progress(1, message=text)
        if way == "error":
            raise ToolError(text, details={"at": text}, data=text) from OSError(text)
        if way == "crash":
            raise RuntimeError(text)
        return text if way == "text" else {"text": text, text: 1}

    app, token = serve(mcp).app, "token-of-ann"
    awkward = st.text("ab19 +/=&%\"\\'é😀\n", min_size=4, max_size=12).map("Zq{}Zq".format)

    @given(awkward, st.integers(0, 5), st.sampled_from(["text", "dict", "error", "crash"]))
    def check(secret, form, way):
        log.clear()
        result = mcp.test_client(app, token=token, secrets={"KEY": secret}).call(
            "kit__leak", form=form, way=way
        )
        logged = [f"{logging.Formatter().format(record)} {vars(record)}" for record in log.records]
        said = [*strings_in([result.raw, result.notifications]), *logged]
        assert len(logged) == 3 and len(result.notifications) == 2
        assert not [text for text in said if "Zq" in text or token in text]
        assert way == "crash" or "<[redacted]> <[redacted]>" in result.text

    check()


@pytest.mark.parametrize(
    ("secret", "text"), [("1234", "no. 12345678"), ("12345678", "no. [redacted]")]
)
def test_redaction_never_corrupts_real_data(mcp, kit, serve, secret, text):
    kit.tool(lambda: {"number": 12345678, "text": "no. 12345678"}, name="data", description="T.")
    result = mcp.test_client(serve(mcp).app, User(1), secrets={"KEY": secret}).call("kit__data")
    assert result.structured == json.loads(result.text) == {"number": 12345678, "text": text}


def test_redacting_a_document_equals_redacting_each_of_its_strings():
    secrets = ["12345678", 'ab"cd\\efg', "-+-+-+-+"]
    texts = st.lists(st.sampled_from([*secrets, '"', "\\", "x", "efg"]), max_size=4).map("".join)
    values = st.recursive(texts | st.just(12345678), lambda inner: st.lists(inner, max_size=4))

    @given(values, st.sets(st.sampled_from(secrets), min_size=1))
    def check(value, known):
        redactor = Redactor()
        for secret in known:
            redactor.add(secret)
        assert json.loads(redactor.result(json.dumps(value).encode())) == redactor.value(value)

    check()
