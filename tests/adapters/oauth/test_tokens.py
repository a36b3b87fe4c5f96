"""Codes and tokens: who gets them, what they are good for, and how they end."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import mcp_types as types
import pytest
from flask import Flask
from flask_login import LoginManager

from flask_mcp import MCP, OAuthServer
from flask_mcp.services.database.transaction import Transaction
from tests.support.oauth import ISSUER, Agent, Member, Person, add_tools, make_site
from tests.support.tasks import TaskWire
from tests.support.users import load_user
from tests.support.wire import HANDSHAKE, Wire

DAY = 24 * 3600
on_each_database = pytest.mark.parametrize("driver", ["sqlite", "psycopg2", "psycopg"])


def refusal(response):
    return response.status_code, response.json["error"]


def at_once(action, times=8):
    with ThreadPoolExecutor(times) as pool:
        return list(pool.map(lambda _: action(), range(times)))


@on_each_database
def test_a_login_gives_tokens_that_are_never_stored_or_logged(site, agent, ann, store, era, log):
    log.set_level("DEBUG")
    code = agent.code(ann)
    response = agent.redeem(code)
    tokens = response.json
    assert (tokens["scope"], response.headers["Cache-Control"]) == ("read write", "no-store")
    assert Wire(site, era, tokens["access_token"]).call("who").value == "ann"
    secret = Agent(site, token_endpoint_auth_method="client_secret_post").secret
    tables = ("clients", "grants", "tokens")
    stored = str([store(f"SELECT * FROM flask_mcp_oauth_{table}") for table in tables])
    assert "ann" in stored
    for value in (code, secret, tokens["access_token"], tokens["refresh_token"]):
        assert value[-43:] not in stored + log.text


def test_a_bad_request_for_tokens_is_refused_and_spends_nothing(site, agent, ann):
    code = agent.code(ann)
    for changes, error in [
        ({"code_verifier": "w" * 43}, "invalid_grant"),
        ({"code_verifier": None}, "invalid_request"),
        ({"code_verifier": "é" * 43}, "invalid_request"),
        ({"redirect_uri": "https://agent.example/other"}, "invalid_grant"),
        ({"redirect_uri": None}, "invalid_grant"),
        ({"client_id": Agent(site).id}, "invalid_grant"),
        ({"client_id": "nobody"}, "invalid_client"),
        ({"client_id": None}, "invalid_client"),
        ({"client_id": "a\0b"}, "invalid_request"),
        ({"client_secret": "made up"}, "invalid_client"),
        ({"code_verifier": ["v" * 43] * 2}, "invalid_request"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"resource": [ISSUER, "http://["]}, "invalid_target"),
        ({"grant_type": "client_credentials"}, "unsupported_grant_type"),
        ({"grant_type": 'pass"wörd'}, "unsupported_grant_type"),
        ({"padding": "x" * 40_000}, "invalid_request"),
    ]:
        assert agent.redeem(code, **changes).json["error"] == error, changes
    assert refusal(agent.redeem(code[:-3] + "abc")) == (400, "invalid_grant")
    assert refusal(agent.http.post("/mcp/oauth/token", json={})) == (400, "invalid_request")
    assert agent.redeem(code, resource="HTTP://LocalHost:80/mcp/").status_code == 200


def test_a_client_with_a_secret_must_send_it(site, ann):
    agent = Agent(site, token_endpoint_auth_method=None)
    code = agent.code(ann)
    for changes in ({}, {"client_secret": "wrong"}, {"auth": (agent.id, "wrong")}):
        response = agent.redeem(code, **{"client_secret": None} | changes)
        assert refusal(response) == (401, "invalid_client")
    assert agent.redeem(code, code_verifier=None).json["error"] == "invalid_request"
    tokens = agent.redeem(code, client_secret=None, auth=(agent.id, agent.secret)).json
    assert agent.refresh(tokens, client_secret=None).status_code == 401
    assert agent.refresh(tokens).status_code == 200


def test_each_kind_of_token_is_good_for_one_thing(agent, ann):
    code, tokens = agent.code(ann), agent.log_in(ann)
    assert agent.status({"access_token": code}) == 401
    assert agent.status({"access_token": tokens["refresh_token"]}) == 401
    for other in (code, tokens["access_token"]):
        assert refusal(agent.refresh({"refresh_token": other})) == (400, "invalid_grant")
    assert refusal(agent.redeem(tokens["refresh_token"])) == (400, "invalid_grant")


def test_codes_and_tokens_expire(agent, ann, wait):
    code, tokens = agent.code(ann), agent.log_in(ann)
    wait(301)
    assert refusal(agent.redeem(code)) == (400, "invalid_grant") and agent.status(tokens) == 200
    wait(3300)
    assert agent.status(tokens) == 401
    for _ in range(2):  # Each refresh starts the time again.
        wait(89 * DAY)
        tokens = agent.refresh(tokens).json
        assert agent.status(tokens) == 200
    wait(91 * DAY)
    assert refusal(agent.refresh(tokens)) == (400, "invalid_grant")


def test_reusing_a_code_ends_its_grant(agent, ann, wait):
    other, code = agent.log_in(ann), agent.code(ann)
    tokens = agent.redeem(code).json
    wait(600)
    agent.redeem(code, code_verifier="w" * 43)  # Having seen the code is not enough for that.
    assert agent.status(tokens) == 200
    assert refusal(agent.redeem(code)) == (400, "invalid_grant")
    assert (agent.status(tokens), agent.refresh(tokens).status_code) == (401, 400)
    assert agent.status(other) == 200


@on_each_database
def test_a_code_works_once_in_a_race(site, agent, ann):
    code = agent.code(ann)
    responses = at_once(lambda: Agent(site, agent.id).redeem(code))
    assert sorted(each.status_code for each in responses) == [200] + [400] * 7


@on_each_database
def test_parallel_refreshes_succeed_and_a_later_reuse_ends_the_grant(site, agent, ann, wait):
    first = agent.log_in(ann)
    results = [each.json for each in at_once(lambda: Agent(site, agent.id).refresh(first))]
    assert [agent.status(each) for each in results] == [200] * 8
    (successor,) = {each["refresh_token"] for each in results}
    assert successor != first["refresh_token"]
    wait(61)
    newest = agent.refresh(results[0]).json
    assert agent.status(newest) == 200
    assert refusal(agent.refresh(first)) == (400, "invalid_grant")
    assert (agent.status(newest), agent.refresh(newest).status_code) == (401, 400)


def test_a_refresh_is_for_one_client_and_never_widens(site, agent, ann):
    tokens = agent.log_in(ann, scope="read offline_access made-up admin")
    assert tokens["scope"] == "read"
    assert refusal(Agent(site).refresh(tokens)) == (400, "invalid_grant")
    assert refusal(agent.refresh(tokens, resource="https://other.example")) == (
        400,
        "invalid_target",
    )
    wider = agent.refresh(tokens, scope="read write offline_access").json
    assert (wider["scope"], agent.using(wider).call("pay").status) == ("read", 403)
    narrow = agent.refresh(agent.log_in(ann, scope="offline_access"), scope="read").json
    assert agent.using(narrow).call("pay").status == 403
    assert agent.refresh(narrow).json["scope"] == "read write"


def test_a_token_never_has_more_than_its_user_has_now(site, agent, ann):
    wire = agent.using(agent.log_in(ann))
    assert (wire.call("pay").value, wire.call("rule").status) == ("paid", 403)
    site.members["ann"].scopes = ("read", "admin")
    assert [wire.call(name).status for name in ("look", "pay", "rule")] == [200, 403, 403]


def test_read_only_access_is_enforced_and_survives_a_refresh(database_url):
    site = make_site(database_url)
    site.add_url_rule("/api", "api", lambda: site.mcp.authenticate().id, methods=["GET", "POST"])
    agent = Agent(site)
    first = agent.log_in(Person(site), {"read_only": "on"})
    for tokens in (first, agent.refresh(first).json):
        wire = agent.using(tokens)
        assert (set(wire.tools()), wire.call("look").value) == ({"who", "look", "rule"}, "read")
        assert all("error" in wire.call(name).json for name in ("scribble", "pay"))
        assert [wire.send(method=m, path="/api").status for m in ("GET", "POST")] == [200, 403]
    assert (site.written, first["scope"]) == ([], "read")
    writer = agent.using(agent.log_in(Person(site)))
    assert "scribble" in writer.tools() and writer.send(path="/api").status == 200
    assert "scribble" not in wire.tools()


def test_read_only_access_reaches_only_the_raw_handlers_of_methods_that_read(site):
    reached, server = [], site.mcp.sdk_server

    async def handle(context, params):
        reached.append(context.method)
        return {"content": [], "prompts": []}

    for method in ("acme/purge", "tools/call", "prompts/list"):
        server.add_request_handler(method, types.RequestParams, handle)
    for method in ("acme/purged", "notifications/initialized"):
        server.add_notification_handler(method, types.NotificationParams, handle)

    def try_all(choices):
        wire = Wire(site, HANDSHAKE, Agent(site).log_in(Person(site), choices)["access_token"])
        asked = [wire.request("acme/purge"), wire.call("look"), wire.request("prompts/list")]
        told = [wire.send({"method": m}) for m in ("acme/purged", "notifications/initialized")]
        assert wire.request("acme/unknown").json["error"]["code"] == types.METHOD_NOT_FOUND
        return [each.status for each in (*asked, *told)]

    assert try_all({"read_only": "on"}) == [403, 403, 200, 403, 202]
    assert reached == ["prompts/list", "notifications/initialized"]
    assert try_all({}) == [200, 200, 200, 202, 202] and len(reached) == 7


def test_read_only_access_cannot_steer_a_task_that_writes(site):
    site.mcp.tool(lambda: "done", name="job", description="T.", task=True, mutating=True)
    agent, writer, reader = Agent(site), TaskWire(site), TaskWire(site)
    for wire, choices in ((writer, {}), (reader, {"read_only": "on"})):
        token = agent.log_in(Person(site), choices)["access_token"]
        wire.headers["Authorization"] = f"Bearer {token}"
    id = writer.start("job")
    assert writer.text(id) == "done"
    for verb in ("update", "cancel"):
        assert "no such task" in reader.about(id, verb, inputResponses={}).json["error"]["message"]
    assert reader.call("get_task_result", task_id=id).error["code"] == "NOT_FOUND"


@pytest.mark.parametrize(
    "change",
    [
        lambda members: members.pop("ann"),
        lambda members: setattr(members["ann"], "is_active", False),
        lambda members: setattr(members["ann"], "is_active", lambda: False),
        lambda members: setattr(members["ann"], "stamp", 1),
        lambda members: setattr(members["ann"], "tenant", "another"),
    ],
    ids=["deleted", "deactivated", "deactivated by a method", "new get_id", "moved"],
)
def test_a_user_who_is_locked_out_is_out_at_once(site, agent, ann, change):
    code, tokens = agent.code(ann), agent.log_in(ann)
    assert agent.status(tokens) == 200
    change(site.members)
    assert agent.status(tokens) == 401
    assert refusal(agent.refresh(tokens)) == refusal(agent.redeem(code)) == (400, "invalid_grant")


def test_an_outage_does_not_make_a_client_drop_its_tokens(site, agent, ann):
    tokens, outages = agent.log_in(ann), [ConnectionError()] * 2

    @site.mcp.user_loader
    def load(user_id, tenant):
        if outages:
            raise outages.pop()
        return Member(user_id, tenant=tenant)

    assert (agent.status(tokens), agent.refresh(tokens).status_code) == (503, 503)
    assert (agent.status(tokens), agent.refresh(tokens).status_code) == (200, 200)


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_client_revokes_only_its_own_grant(site, agent, ann, kind):
    tokens = agent.log_in(ann)
    assert refusal(Agent(site).post("revoke", token=tokens[kind])) == (400, "invalid_grant")
    assert agent.post("revoke", token="unknown").status_code == agent.status(tokens) == 200
    assert agent.post("revoke", token=tokens[kind]).status_code == 200
    assert (agent.status(tokens), agent.refresh(tokens).status_code) == (401, 400)


def test_a_forged_host_does_not_move_a_token(site, agent, ann):
    tokens, elsewhere = agent.log_in(ann), "https://evil.example"
    forger = Agent(site, agent.id, elsewhere)
    assert agent.status(tokens, Host="evil.example") == 401
    assert refusal(forger.refresh(tokens)) == (400, "invalid_grant")
    assert refusal(forger.redeem(agent.code(ann))) == (400, "invalid_grant")
    assert agent.status(forger.log_in(Person(site, "ann", elsewhere))) == 401


def test_a_token_is_for_one_server_even_if_another_shares_its_database(site, agent, ann):
    other = Flask("other")
    other.config.update(site.config)
    LoginManager(other).user_loader(lambda login_id: Member("ann"))
    add_tools(MCP(other, name="other", oauth=OAuthServer()))
    personal = site.run_command("token", "create", "--user", "ann").stdout.strip()
    for token in (agent.log_in(ann)["access_token"], personal):
        assert [Wire(app, token=token).call("who").status for app in (site, other)] == [200, 401]


def test_the_apps_own_tokens_work_beside_ours_and_it_never_sees_ours(site, agent, ann):
    assert Wire(site, token="token-of-cat").call("who").status == 401
    seen = []
    site.mcp.token_loader(lambda token: seen.append(token) or load_user(token))
    tokens = agent.log_in(ann)
    assert (agent.status(tokens), agent.status({"access_token": tokens["refresh_token"]})) == (
        200,
        401,
    )
    assert Wire(site, token="token-of-cat").call("who").value == "cat"
    assert seen == ["token-of-cat"]


def test_a_call_costs_one_query_and_rarely_a_write(agent, ann, wait, monkeypatch):
    tokens, statements, caller = agent.log_in(ann), [], threading.current_thread()

    def spy(method):
        def record(db, sql, *rest):
            # Background workers have statements of their own.
            if threading.current_thread() is caller:
                statements.append(sql.split()[0])
            return method(db, sql, *rest)

        return record

    for name in ("query", "change"):
        monkeypatch.setattr(Transaction, name, spy(getattr(Transaction, name)))
    for seconds in (0, 301, 0):
        wait(seconds)
        assert agent.status(tokens) == 200
    assert statements == ["SELECT", "SELECT", "UPDATE", "SELECT"]


@on_each_database
def test_pruning_deletes_only_what_has_ended(site, agent, ann, store, wait):
    def counts():
        assert site.run_command("db", "prune").exit_code == 0
        tables = ("clients", "grants", "tokens")
        return [len(store(f"SELECT 1 FROM flask_mcp_oauth_{table}")) for table in tables]

    Agent(site).code(ann)
    agent.post("revoke", token=agent.log_in(ann)["access_token"])
    tokens = agent.log_in(ann)
    assert counts() == [2, 2, 4]
    wait(2 * DAY)
    assert counts() == [1, 1, 1] and agent.refresh(tokens).status_code == 200
    wait(400 * DAY)
    assert counts() == [0, 0, 0]


def test_what_version_1_stored_still_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript((Path(__file__).parents[2] / "stored/oauth_1.sql").read_text())
    site = make_site(f"sqlite:///{tmp_path}/old.db")
    agent = Agent(site, "stored")
    agent.secret = "fmcp_secret_" + "a" * 43
    for kind in ("access", "personal"):
        assert Wire(site, token=f"fmcp_{kind}_{'a' * 43}").call("look").value == "read"
    assert "pay" not in Wire(site, token=f"fmcp_personal_{'a' * 43}").tools()
    tokens = agent.refresh({"refresh_token": "fmcp_refresh_" + "a" * 43}).json
    assert agent.using(tokens).call("pay").value == "paid"
    assert agent.status(agent.log_in(Person(site))) == 200
