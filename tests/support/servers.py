"""Servers that answer each line of their input, and sessions that attach to them."""

import os
import shlex
import signal
import subprocess
from contextlib import contextmanager

from support import needs, opencl
from support.product import Recording

PROGRAM = needs.PROGRAMS / "python/server.py"
_WAITS_FOR_A_LINE = ("sh", "-c", "echo ready; read line")


class Server:
    def __init__(self, spawn, command, env=None, greets=True):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = spawn(list(map(str, command)), env=env, text=True, **pipes)
        self.pid = self.process.pid
        self.greeting = self.process.stdout.readline().strip() if greets else ""

    def ask(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()


def opencl_server(cardprof, spawn, runtime="pocl", prepared=True):
    python, variables = opencl.runtime(runtime, cardprof.folder / "pocl")
    command = cardprof.command("run", "--", python, PROGRAM) if prepared else [python, PROGRAM]
    return Server(spawn, command, cardprof.env | variables)


def printed_variables(cardprof):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    printed = subprocess.check_output([cardprof.bin / "cardprof-agent", "--print-env"], env=env)
    return dict(word.split("=", 1) for word in shlex.split(printed.decode()))


@contextmanager
def session(cardprof, *flags, status=0):
    """Records for as long as the block runs. The recording can be read afterwards."""
    recording = Recording(cardprof, cardprof.new_path())
    words = ("record", "-o", recording.path, *flags, "--while", "--", *_WAITS_FOR_A_LINE)
    recording.running = process = cardprof.start(*words, stdin=subprocess.PIPE)
    try:
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        yield recording
    except BaseException:
        process.send_signal(signal.SIGTERM)
        process.communicate()
        raise
    out, err = process.communicate("\n")
    assert status is None or process.returncode == status, err
    recording.process = subprocess.CompletedProcess(words, process.returncode, out, err)


def launches(recording, *arguments):
    return {row["name"]: row["count"] for row in recording.rows("kernels", *arguments)}
