"""Someone who does what a page of the manual says, from the top, in a folder of their own."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.processes import ROOT, Process, environment, free_port


class Reader:
    """`own_values` take the place of those that the page exports under the same names."""

    def __init__(self, page, folder, **own_values):
        self.printed = {}
        self._folder, self._own_values = folder, own_values
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self._env = {"PATH": path, "PYTHONPATH": str(ROOT), "no_proxy": "127.0.0.1"}
        self._commands = self._read(page)

    def until_it_serves(self, start):
        command, port = self._up_to(start), free_port()
        ports = {"FLASK_RUN_PORT": str(port), "GUNICORN_CMD_ARGS": f"--bind=127.0.0.1:{port}"}
        return Process(command.split(), port, self._env | ports, cwd=self._folder)

    def until(self, start, server):
        """Go on to a command that calls the server, and give what that prints."""
        return self._shell(self._up_to(start).replace("http://127.0.0.1:5000", server.base))

    def _up_to(self, start):
        while not (command := next(self._commands)).startswith(start):
            self._run(command)
        return command

    def _read(self, page):
        """Give each command. Between them, edit the files and compare what the page shows."""
        command = None
        for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M):
            if language == "sh":
                for command in text.replace("\\\n", "").splitlines():
                    yield command
            elif language == "text":
                assert self.printed[command] == text
            elif language == "diff":
                self._edit(*text.splitlines())
            elif named := re.match(r"# (\S+\.py)\n", text):
                (self._folder / named[1]).write_text(text)

    def _edit(self, heading, *lines):
        """Each added line follows the one that it replaces, or that it goes after."""
        file = self._folder / heading.removeprefix("--- ")
        for old, new in zip(lines[::2], lines[1::2], strict=True):
            before, line, after = file.read_text().partition(old[1:] + "\n")
            assert line, old
            file.write_text(f"{before}{'' if old[0] == '-' else line}{new[1:]}\n{after}")

    def _run(self, command):
        if exported := re.fullmatch(r"export (\w+)=(.*)", command):
            name, value = exported.groups()
            self._env[name] = self._own_values.get(name) or self._shell(f'printf %s "{value}"')
        elif not re.search("venv|pip install", command):  # The tests have an environment already.
            self.printed[command] = self._shell(command)

    def _shell(self, command):
        options = {"cwd": self._folder, "env": environment(**self._env), "text": True}
        run = subprocess.run(command, shell=True, capture_output=True, **options)
        assert run.returncode == 0, (command, run.stdout, run.stderr)
        return run.stdout
