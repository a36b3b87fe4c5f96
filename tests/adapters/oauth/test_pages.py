"""The consent page, the page of connected agents, and `flask mcp token`."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from flask import redirect
from flask_wtf import CSRFProtect

from flask_mcp.features.oauth import grants
from tests.support.oauth import CALLBACK, ISSUER, Agent, Person, answer_in, hidden_fields, make_site
from tests.support.processes import eventually
from tests.support.wire import Wire

AGENTS = "/mcp/oauth/agents"


def new_token(person, **fields):
    page = person.submit(AGENTS, create="1", **{"name": "Cron"} | fields)
    return re.search(r'id="new-token">([^<]+)', page.text)[1]


def revocable(person):
    return re.findall(r'name="revoke" value="(\w+)"', person.get(AGENTS).text)


def test_a_stranger_is_sent_to_log_in_whatever_the_request(site, agent):
    for url in (agent.url(state="a&b=+%20é"), agent.url(code_challenge=None), AGENTS):
        response = Person(site, None).get(url)
        assert response.location.startswith("/login?")
        asked, back = urlsplit(url), urlsplit(answer_in(response)["next"])
        assert (back.path, parse_qsl(back.query)) == (asked.path, parse_qsl(asked.query))
    assert Person(site, None).post(agent.url(), data={"allow": "1"}).location.startswith("/login")


def test_consent_says_who_asks_for_what_and_where_it_goes(database_url):
    site = make_site(database_url, scopes={"write": "Pay your bills"})
    page = Person(site).get(Agent(site, client_name="Helper").url())
    for words in ("Helper", ">ann<", "agent.example", "Pay your bills", "Use look", "cannot check"):
        assert words in page.text
    assert "rule" not in page.text and "<script" not in page.text and "//" not in page.text


def test_an_answer_carries_the_state_and_the_issuer(agent, ann):
    allowed = ann.submit(agent.url(redirect_uri=None), allow="1")
    assert allowed.location.startswith(f"{CALLBACK}?") and allowed.status_code == 303
    assert answer_in(allowed) | {"code": ""} == {"code": "", "state": "s t", "iss": ISSUER}
    for fields in ({"deny": "1"}, {}):
        denied = answer_in(ann.submit(agent.url(), **fields))
        assert (denied["error"], denied["state"], denied["iss"]) == ("access_denied", "s t", ISSUER)
        assert "code" not in denied


def test_a_bad_request_goes_back_to_its_client(agent, ann):
    for changes, error in [
        ({"code_challenge": None, "code_challenge_method": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"code_challenge": "short"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"resource": f"{ISSUER}/other"}, "invalid_target"),
    ]:
        answer = answer_in(ann.get(agent.url(**changes)))
        assert (answer["error"], answer["state"], answer["iss"]) == (error, "s t", ISSUER), changes


def test_nothing_goes_to_an_address_that_the_client_has_not_registered(agent, ann):
    wrong = (f"{CALLBACK}/", f"{CALLBACK}?a=1", "https://agent.example:444/done", "javascript:1")
    for changes in [
        *({"redirect_uri": uri} for uri in wrong),
        {"redirect_uri": "https://evil.example/", "response_type": "token"},
        {"redirect_uri": [CALLBACK, "https://evil.example/"]},
        {"client_id": "nobody"},
        {"client_id": None},
        {"client_id": "a\0"},
        {"state": "a\r\nSet-Cookie: a=b"},
    ]:
        response = ann.get(agent.url(**changes))
        assert (response.status_code, response.location) == (400, None), changes


def test_consent_cannot_be_forged(site, agent, ann, wait):
    url = agent.url()
    mine = hidden_fields(ann.get(url))

    def status(fields, **headers):
        return ann.post(url, data={"allow": "1"} | fields, headers=headers).status_code

    assert status({}) == status({"proof": "é"}) == 400
    assert status(hidden_fields(Person(site, "bob").get(url))) == 400
    assert status(hidden_fields(ann.get(Agent(site).url()))) == 400
    assert status(hidden_fields(ann.get(AGENTS))) == 400
    assert status(mine, **{"Sec-Fetch-Site": "cross-site"}) == 400
    assert ann.get(f"{url}&allow=1&proof={mine['proof']}").status_code == 200
    assert status(mine, **{"Sec-Fetch-Site": "same-origin"}) == 303
    wait(3601)
    assert status(mine) == 400


def test_only_the_scopes_that_were_shown_are_granted(site, agent, ann):
    fields = hidden_fields(ann.get(agent.url())) | {"allow": "1", "scope": "admin"}
    site.members["ann"].scopes = ("read", "admin")
    code = answer_in(ann.post(agent.url(), data=fields))["code"]
    assert agent.redeem(code).json["scope"] == "read"


def test_no_page_can_be_framed_or_cached(agent, ann):
    for url in (agent.url(), agent.url(client_id="nobody"), AGENTS):
        headers = ann.get(url).headers
        assert (headers["X-Frame-Options"], headers["Cache-Control"]) == ("DENY", "no-store")
        policy = headers["Content-Security-Policy"]
        assert "frame-ancestors 'none'" in policy and "form-action" not in policy


def test_names_stay_text(site, ann):
    name = '"><img src=x>{{7*7}}\u202e\0\ud800' + "x" * 500
    agent = Agent(site, client_name=name)
    agent.log_in(ann)
    new_token(ann, name=name[:21])
    for page in (ann.get(agent.url()).text, ann.get(AGENTS).text):
        assert "&lt;img src=x&gt;{{7*7}}" in page
        assert not any(each in page for each in ("<img", "\u202e", "x" * 80))


def test_a_token_cannot_stand_in_for_the_person(site, agent, ann):
    site.login_manager.request_loader(lambda request: site.mcp.authenticate())
    headers = {"Authorization": f"Bearer {new_token(ann, read_only='on')}"}
    for url in (AGENTS, agent.url()):
        assert Person(site, None).get(url, headers=headers).status_code == 403


def test_the_apps_hooks_guard_the_pages_and_not_the_endpoints(database_url):
    closed = []

    def prepare(app):
        CSRFProtect(app)
        app.before_request(lambda: redirect("/closed") if closed else None)

    site = make_site(database_url, prepare=prepare)
    agent, ann = Agent(site), Person(site)
    assert "CSRF" in ann.submit(agent.url(), allow="1", csrf_token="").text
    code = agent.code(ann)
    closed.append(True)
    assert ann.get(agent.url()).location == ann.get(AGENTS).location == "/closed"
    tokens = agent.refresh(agent.redeem(code).json).json
    assert agent.post("revoke", token=tokens["access_token"]).status_code == 200
    assert Agent(site).id and ann.get("/mcp/oauth/style.css").mimetype == "text/css"


def test_the_apps_own_template_takes_the_place_of_ours(database_url, tmp_path):
    (tmp_path / "flask_mcp").mkdir()
    (tmp_path / "flask_mcp/layout.html").write_text("Ours! {% block content %}{% endblock %}")
    site = make_site(database_url, prepare=lambda app: setattr(app, "template_folder", tmp_path))
    assert Person(site).get(AGENTS).text.startswith("Ours!")
    assert Agent(site).log_in(Person(site))["access_token"]


def test_a_user_sees_and_revokes_only_their_own(site, agent, ann):
    bob = Person(site, "bob")
    agent.code(ann)
    assert revocable(ann) == []
    tokens = agent.log_in(ann)
    (grant,) = revocable(ann)
    assert revocable(bob) == [] and "Last used" in ann.get(AGENTS).text
    bob.submit(AGENTS, revoke=grant)
    assert ann.post(AGENTS, data={"revoke": grant}).status_code == 400
    site.members["twin"] = type(site.members["ann"])("ann", tenant="another")
    site.members["twin"].get_id = lambda: "twin"
    Person(site, "twin").submit(AGENTS, revoke=grant)
    assert agent.status(tokens) == 200
    assert ann.submit(AGENTS, revoke=grant).location.endswith(AGENTS)
    assert (agent.status(tokens), agent.refresh(tokens).status_code) == (401, 400)


def test_with_a_call_log_users_see_their_own_recent_calls(database_url):
    site = make_site(database_url, {"MCP_CALL_LOG": True})
    ann, bob = Person(site), Person(site, "bob")
    Wire(site, token=new_token(ann)).call("scribble")
    eventually(lambda: "<td>scribble</td><td>ok</td>" in ann.get(AGENTS).text)
    assert "Recent calls" not in bob.get(AGENTS).text


def test_a_personal_token_is_shown_once_and_lasts_as_chosen(site, ann, wait):
    brief, lasting = new_token(ann, days="30"), new_token(ann, days="", read_only="on")
    page = ann.get(AGENTS).text
    assert brief not in page and page.count("Never used") == 2
    assert Wire(site, token=brief).call("pay").value == "paid"
    assert ann.get(AGENTS).text.count("Never used") == 1
    assert "pay" not in Wire(site, token=lasting).tools()
    wait(31 * 24 * 3600)
    assert [Wire(site, token=each).call("who").status for each in (brief, lasting)] == [401, 200]


def test_a_bad_personal_token_is_not_made(ann):
    for fields in ({"name": " "}, {"days": "0"}, {"days": "-1"}, {"days": "9" * 5000}):
        assert ann.submit(AGENTS, create="1", **{"name": "Cron"} | fields).status_code == 400
    assert ann.post(AGENTS, data={"name": "Cron"}).status_code == 400
    assert revocable(ann) == []


@pytest.mark.parametrize("driver", ["sqlite", "psycopg"])
def test_a_user_has_only_so_many_grants(agent, ann, monkeypatch):
    monkeypatch.setattr(grants, "MAX_GRANTS", 2)
    new_token(ann), new_token(ann)
    assert "at most 2" in ann.submit(AGENTS, name="A third").text
    logins = [agent.log_in(ann) for _ in range(3)]
    assert [agent.status(each) for each in logins] == [401, 200, 200] and len(revocable(ann)) == 4


def test_tokens_from_a_shell(site, agent, ann):
    def create(*options):
        return site.run_command("token", "create", "--user", *options)

    token = create("ann", "--name", "Cron", "--scope", "read").stdout.strip()
    wire, tokens = Wire(site, token=token), agent.log_in(Person(site, "bob"))
    assert (wire.call("look").value, wire.call("pay").status) == ("read", 403)
    assert "Cron" in ann.get(AGENTS).text
    assert "no active user" in create("nobody").output
    assert "no active user" in create("ann", "--tenant", "another").output
    assert "does not have the scope admin" in create("ann", "--scope", "admin").output
    _, row = site.run_command("token", "list", "--user", "ann").stdout.splitlines()
    assert "Cron" in row and token not in row
    for which in (row.split()[0], tokens["refresh_token"]):
        assert [site.run_command("token", "revoke", which).exit_code for _ in "12"] == [0, 1]
    assert wire.call("who").status == agent.status(tokens) == 401
