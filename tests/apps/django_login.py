"""Logs in to a Django site whose `wsgi.py` is `recipe.py`, and prints what it saw."""

from importlib import import_module

from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.test import Client

from flask_mcp import current_context
from tests.support.oauth import Agent, Person

settings.configure(
    SECRET_KEY="a key",
    INSTALLED_APPS=[f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
)
recipe = import_module("recipe")
recipe.mcp.tool(lambda: current_context.user.username, name="who", description="T.")
call_command("migrate", verbosity=0)
recipe.application.flask_app.test_cli_runner().invoke(args="mcp db upgrade")

agent, ann = Agent(recipe.application), Person(recipe.application, None)
print(ann.get(agent.url()).location.partition("?")[0])
(django_client := Client()).force_login(get_user_model().objects.create_user("ann"))
ann.set_cookie("sessionid", django_client.cookies["sessionid"].value)
tokens = agent.log_in(ann)
print(agent.using(tokens).call("who").value)
get_user_model().objects.update(is_active=False)
print(agent.status(tokens))
