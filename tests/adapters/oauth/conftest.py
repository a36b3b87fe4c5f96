import time

import pytest

from tests.support.oauth import Agent, Person, make_site


@pytest.fixture
def driver():
    return "sqlite"


@pytest.fixture
def database_url(store, driver):
    return store.url.replace("postgresql:", f"postgresql+{driver}:")


@pytest.fixture
def site(database_url):
    return make_site(database_url)


@pytest.fixture
def ann(site):
    return Person(site)


@pytest.fixture
def agent(site):
    return Agent(site)


@pytest.fixture
def wait(monkeypatch):
    """Move the wall clock on."""

    def wait(seconds):
        before = time.time
        monkeypatch.setattr(time, "time", lambda: before() + seconds)

    return wait
