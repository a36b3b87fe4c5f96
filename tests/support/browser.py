"""A person at headless Chromium."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.processes import eventually

_QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"
)


class Browser(webdriver.Chrome):
    def element(self, selector):
        return eventually(lambda: self.find_elements(By.CSS_SELECTOR, selector))[0]

    def press(self, name):
        """Press a button, and wait for the next page."""
        button, page = self.element(f"button[name={name}]"), self.element("html")
        button.click()
        eventually(lambda: self.element("html") != page)


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in _QUIET.split() + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    # The pages have to work without it.
    options.add_experimental_option(
        "prefs", {"profile.managed_default_content_settings.javascript": 2}
    )
    with Browser(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser
