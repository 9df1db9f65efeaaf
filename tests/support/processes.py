"""Runs Crowdwatch's commands as real processes, and tracks all their descendants."""

import json
import os
import re
import secrets
import signal
import sqlite3
import subprocess
import tempfile
import urllib.error
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

import psutil

from crowdwatch.cluster.ray_launcher import remove_home_directory
from tests.support.inputs import CROWDWATCH_EXECUTABLE, run_crowdwatch
from tests.support.servers import PASSWORD, wait_until

NO_PROXY_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class CommandProcess:
    """Runs `crowdwatch` with `arguments`, after the command `prefix`, with `environment` added.

    A marker in the environment identifies its descendants, even after they are re-parented.
    """

    def __init__(self, *arguments, prefix=(), **environment):
        self._command = [*prefix, CROWDWATCH_EXECUTABLE, *arguments]
        self._marker = secrets.token_hex()
        self._home_directories = set()
        self._environment = {
            "TEST_MARK": self._marker,
            "PYTHONUNBUFFERED": "1",
            "CAMERA_PASSWORD": PASSWORD,
            **environment,
        }
        self._output_file = tempfile.NamedTemporaryFile()  # noqa: SIM115 (closed on exit)
        self.start_process()

    def start_process(self):
        self._output_offset = len(self.captured_output)
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._output_file, "stderr": self._output_file}
        self.process = subprocess.Popen(
            list(map(str, self._command)), env=os.environ | self._environment, process_group=0, **streams
        )

    def __enter__(self):
        return self

    def __exit__(self, exception_type, *_):
        self.kill_all_processes()
        if exception_type:
            print(self.captured_output, end="")
        self._output_file.close()
        for home_directory in self._home_directories:
            remove_home_directory(Path(home_directory))

    @property
    def captured_output(self):
        return Path(self._output_file.name).read_text()

    def wait_for_output(self, pattern, seconds=120):
        """Return the first match of `pattern` in the output since the last start, within the timeout `seconds`."""

        def search_output():
            is_running = self.process.poll() is None
            match = re.search(pattern, self.captured_output[self._output_offset :])
            assert match or is_running, f"the process exited without printing {pattern!r}"
            return match

        return wait_until(search_output, seconds, pattern)

    def list_processes(self, title_substring=""):
        """Return the command's processes whose command line contains `title_substring`."""
        processes = []
        for process in psutil.process_iter(["environ", "cmdline"]):
            environment = process.info["environ"] or {}
            command_line = " ".join(process.info["cmdline"] or ())
            if environment.get("TEST_MARK") == self._marker and title_substring in command_line:
                processes.append(process)
        return processes

    def kill_all_processes(self):
        """Send SIGKILL to all of the command's processes, to simulate a power failure."""
        while processes := self.list_processes():
            for process in processes:
                home_directory = process.info["environ"]["HOME"]
                if home_directory.startswith("/tmp/crowdwatch-"):
                    self._home_directories.add(home_directory)
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def stop_with_signal(self, signal_number=signal.SIGINT):
        """Send `signal_number`, and return the exit status. SIGINT goes to the process group, as from a terminal."""
        if signal_number == signal.SIGINT:
            os.killpg(self.process.pid, signal_number)
        else:
            os.kill(self.process.pid, signal_number)
        return self.process.wait(60)

    def fetch_dashboard(self, path, *, authenticated=True, port=None):
        url, token_file = self.wait_for_output(r"dashboard: (\S+)\s.*token from (\S+)").groups()
        if port:
            url = f"http://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {Path(token_file).read_text()}"} if authenticated else {}
        request = urllib.request.Request(url + path, headers=headers)
        return NO_PROXY_OPENER.open(request, timeout=60).read().decode()

    def fetch_actor_log(self, actor_id):
        """Return the log of `actor_id`. Ray's dashboard answers 500 while its agent is too busy, so that is retried."""

        def try_fetch_log():
            with suppress(urllib.error.HTTPError):
                return self.fetch_dashboard(f"/api/v0/logs/file?actor_id={actor_id}")
            return None

        return wait_until(try_fetch_log, 120, f"the log of actor {actor_id}")

    def fetch_actors(self):
        """Return Ray's actors by name. A live actor takes precedence over dead ones of the same name."""
        actors = json.loads(self.fetch_dashboard("/api/v0/actors?detail=true"))["data"]["result"]["result"]
        return {actor["name"]: actor for actor in sorted(actors, key=lambda actor: actor["state"] == "ALIVE")}


class SiteClient:
    """Writes the site file `text` in `directory`, and queries that site through its commands and its store."""

    def __init__(self, directory, text):
        self.path = directory / "site.toml"
        self.data_dir = directory / "data"
        self.write_site_file(text)

    def write_site_file(self, text):
        self.path.write_text(text + "\n[console]\nport = 0\n")

    def run_site_command(self, command, *arguments):
        result = run_crowdwatch(command, self.path, *arguments, env=os.environ | {"CAMERA_PASSWORD": PASSWORD})
        assert result.returncode == 0, result.stderr
        return result.stdout

    def list_stored_alerts(self, *arguments):
        return [json.loads(line) for line in self.run_site_command("alerts", "--json", *arguments).splitlines()]

    def query_store(self, sql, *values):
        with closing(sqlite3.connect(self.data_dir / "crowdwatch.sqlite", timeout=10)) as database:
            return database.execute(sql, values).fetchall()

    def has_observations_since(self, time_s, *cameras):
        rows = self.query_store("SELECT name FROM cameras WHERE sighted_s > ?", time_s)
        return set(cameras) <= {name for (name,) in rows}
