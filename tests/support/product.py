"""Runs cardprof as a user would."""

import itertools
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from click.testing import CliRunner

from cardprof.cli.main import cardprof_command

BIN = Path(sys.executable).parent
_HIDDEN_CRASH = "cardprof failed to index"  # The trace is then left out, and all else goes on.
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


class Cardprof:
    def __init__(self, folder, bin_folder=BIN, prefix=()):
        self.folder, self.bin = folder, bin_folder
        self.home = folder / "home"
        self.home.mkdir(exist_ok=True)
        self.env = {**os.environ, "CARDPROF_HOME": str(self.home), "DEBUGINFOD_URLS": ""}
        self.prefix = prefix
        self._numbers = itertools.count()

    def command(self, *arguments):
        # pytest may be a background job, which ignores Ctrl-C, or run under nohup.
        return [
            "env",
            "--default-signal=INT,HUP",
            *self.prefix,
            str(self.bin / "cardprof"),
            *map(str, arguments),
        ]

    def start(self, *arguments, env=None, **options):
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "cwd": self.folder,
        } | options
        return subprocess.Popen(
            self.command(*arguments),
            env=self.env | (env or {}),
            text=True,
            errors="replace",
            **options,
        )

    def run(self, *arguments, status=0, input=None, **options):
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        process = self.start(*arguments, **({"stdin": stdin} | options))
        out, err = process.communicate(input)
        assert "Traceback" not in err, err
        assert _HIDDEN_CRASH not in f"{out}{err}", f"{out}{err}"
        assert status is None or process.returncode == status, f"{process.returncode}: {err}"
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def fails(self, *arguments, status=1, **options):
        """Returns the one line of the error."""
        (message,) = self.run(*arguments, status=status, **options).stderr.splitlines()
        return message

    def new_path(self):
        return self.folder / f"result{next(self._numbers)}"

    def record(self, *arguments, **options):
        path = self.new_path()
        return Recording(self, path, self.run("record", "-o", path, *arguments, **options))

    def import_(self, source, *arguments, **options):
        path = self.new_path()
        return Recording(self, path, self.run("import", source, "-o", path, *arguments, **options))

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--format", "json", **options).stdout)


class Recording:
    def __init__(self, cardprof, path, process=None):
        self.cardprof, self.path, self.process = cardprof, path, process

    def table(self, command, *arguments):
        if command == "resolve" or self.cardprof.bin != BIN or self.cardprof.prefix:
            return self.cardprof.json(command, self.path, *arguments)
        return json.loads(self.invoke(command, *arguments, "--format", "json").stdout)

    def invoke(self, command, *arguments):
        """The same command without the cost of a new Python, since tests read many tables."""
        words = [command, str(self.path), *map(str, arguments)]
        done = CliRunner().invoke(
            cardprof_command, words, env=self.cardprof.env, catch_exceptions=False
        )
        assert done.exit_code == 0 and _HIDDEN_CRASH not in done.output, done.output
        return done

    def rows(self, command="report", *arguments):
        return self.table(command, *arguments)["rows"]

    def notes(self, command="info", *arguments):
        return "\n".join(self.table(command, *arguments)["notes"])

    def by(self, key="function", *arguments, measure="share"):
        sums = Counter()
        for row in self.rows("report", "--group-by", key, *arguments):
            sums[row[key]] += row[measure]
        return sums

    def samples_under(self):
        """By function: the samples that have it anywhere in their stacks."""
        count = self.by(measure="samples").total()
        return Counter(
            {name: count * share for name, share in self.by(measure="total_share").items()}
        )

    def user_share(self):
        """The program's own part. A busy disk's interrupts can take a seventh of its samples."""
        return 1 - self.by("category")["Linux"]

    def resolve(self, *arguments):
        return self.table("resolve", *arguments)


def assert_three_to_one(shares, heavy="heavy", light="light", least=0.7, within=0.04):
    """`least` is how much of the whole the two must be together."""
    both = shares[heavy] + shares[light]
    assert both >= least, shares.most_common(8)
    assert abs(shares[heavy] / both - 0.75) <= within, shares.most_common(8)


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return answer
