"""Installs the agent from this bundle on this card, and starts it. Run it as root.

It is the bundle's `bin/cardprof-agent-install`.
"""

import argparse
import fcntl
import filecmp
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent.parent
PREFIX = Path("/opt/cardprof-agent")
PROGRAM = Path("/usr/local/bin/cardprof-agent")
PACKAGED_PREFIX = Path("/usr/lib/cardprof-agent")
CONFIG = Path("/etc/cardprof/agent.yaml")
CREDENTIALS = Path("/etc/cardprof/agent-credentials")
UNIT = "cardprof-agent.service"

_MANIFEST, _SAMPLES = "bundle.json", BUNDLE / "share/system"
_CREDENTIAL_FILES = ("authority.pem", "key.pem", "certificate.pem")
_SYSTEM_FILES = {
    "cardprof-agent.service": Path("/etc/systemd/system", UNIT),
    "cardprof-agent.sysusers": Path("/etc/sysusers.d/cardprof-agent.conf"),
    "cardprof-agent.tmpfiles": Path("/etc/tmpfiles.d/cardprof-agent.conf"),
}
# Importing also compiles the bytecode, which the service may not write.
_TRIAL = """
import pathlib, sys
import cardprof.agent.main as agent
try:
    print(agent.Settings.read(pathlib.Path(sys.argv[1])).credentials)
except agent.CardprofError as error:
    sys.exit(str(error).partition(": ")[2])
"""


class Failure(Exception):
    """Its text is the one line that the user sees."""


def _run(*command: str | Path, failure: str = "") -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        raise Failure(f"{failure or f'{command[0]} failed'}: {last}")
    return done.stdout.strip()


def _write(path: Path, content: bytes, mode: int = 0o644, group: str = "root") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh = path.with_name(f".{path.name}.new")
    with open(os.open(fresh, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(content)
    shutil.chown(fresh, group=group)
    fresh.replace(path)


def _replace(path: Path, content: bytes, undo: ExitStack) -> bool:
    """Writes a file in a way that `undo` reverses, and returns whether its content changed."""
    before = path.read_bytes() if path.exists() else None
    if before != content:
        undo.callback(lambda: path.unlink() if before is None else _write(path, before))
        _write(path, content)
    return before != content


def configured(text: str, settings: list[str]) -> str:
    """Returns the text of agent.yaml with the settings applied.

    Each KEY=VALUE takes the place of that key's line, or else of its commented default.
    """
    for setting in settings:
        key, _, value = setting.partition("=")
        line = f"{key}: {json.dumps(value) if value.startswith('[') else value}"
        patterns = (f"^{mark}{re.escape(key)} *:.*$" for mark in ("", "#"))
        if match := next(filter(None, (re.search(p, text, re.M) for p in patterns)), None):
            text = text[: match.start()] + line + text[match.end() :]
        else:
            text = f"{text.rstrip()}\n{line}\n"
    return text


def _install_code(undo: ExitStack) -> bool:
    if (PREFIX / _MANIFEST).exists() and filecmp.cmp(PREFIX / _MANIFEST, BUNDLE / _MANIFEST, False):
        return False
    fresh, old = PREFIX.with_suffix(".new"), PREFIX.with_suffix(".old")
    for leftover in (fresh, old):
        shutil.rmtree(leftover, ignore_errors=True)
    undo.callback(shutil.rmtree, fresh, ignore_errors=True)
    PREFIX.parent.mkdir(exist_ok=True)
    _run("cp", "-Rp", BUNDLE, fresh)
    _run("chown", "-R", "0:0", fresh)  # Another user may have unpacked it, with another umask.
    _run("chmod", "-R", "go=u,go-w", fresh)
    if PREFIX.exists():
        PREFIX.rename(old)
        undo.callback(old.rename, PREFIX)
    fresh.rename(PREFIX)
    undo.callback(PREFIX.rename, fresh)
    return True


def _install_system_files(undo: ExitStack) -> bool:
    _replace(PROGRAM, f'#!/bin/sh\nexec {PREFIX}/bin/cardprof-agent "$@"\n'.encode(), undo)
    PROGRAM.chmod(0o755)
    changes = [_replace(p, (_SAMPLES / n).read_bytes(), undo) for n, p in _SYSTEM_FILES.items()]
    if any(changes):
        _run("systemd-sysusers", _SYSTEM_FILES["cardprof-agent.sysusers"])
        _run("systemd-tmpfiles", "--create", _SYSTEM_FILES["cardprof-agent.tmpfiles"])
    return any(changes)


def _check_owner(keys: dict[str, bytes], folder: Path) -> None:
    present = folder / "authority.pem"
    if present.exists() and present.read_bytes() != keys["authority.pem"]:
        raise Failure("this card trusts another host; pass --take-over to shut that host out")


def _start(restart: bool) -> None:
    if restart:
        _run("systemctl", "daemon-reload")
    _run("systemctl", "enable", "--no-reload", UNIT)
    try:
        _run("systemctl", "restart" if restart else "start", UNIT)
    except Failure:
        log = _run("journalctl", "--identifier=cardprof-agent", "--lines=1", "--output=cat")
        cause = log.removeprefix("cardprof-agent: ") or f"see `journalctl -u {UNIT}` on the card"
        raise Failure(f"the agent did not start: {cause}") from None


def _try(*arguments: str) -> None:
    """Runs systemctl while undoing, and ignores a failure, which would hide the first one."""
    subprocess.run(["systemctl", *arguments], capture_output=True)


def install(arguments: argparse.Namespace) -> str:
    """Installs and starts the agent, and returns a sentence that says what was done.

    If any step fails, all are undone, and the agent that was there before goes on running.
    """
    keys = {name: (arguments.credentials / name).read_bytes() for name in _CREDENTIAL_FILES}
    is_packaged, had_config = PACKAGED_PREFIX.exists(), CONFIG.exists()
    text = (CONFIG if had_config else _SAMPLES / "agent.yaml").read_text()
    settings = arguments.set if had_config else [f"listen=0.0.0.0:{arguments.port}", *arguments.set]
    with ExitStack() as last, ExitStack() as undo:
        changed = _replace(CONFIG, configured(text, settings).encode(), undo)
        if not is_packaged:
            changed |= _install_code(undo) | _install_system_files(undo)
        python = (PACKAGED_PREFIX if is_packaged else PREFIX) / "bin/python"
        failure = "the agent cannot run with this card and these settings"
        folder = Path(_run(python, "-Ic", _TRIAL, CONFIG, failure=failure) or CREDENTIALS)
        if not arguments.take_over:
            _check_owner(keys, folder)
        for name, content in keys.items():
            if (path := folder / name).exists():
                undo.callback(_write, path, path.read_bytes(), 0o640, "cardprof-agent")
            _write(path, content, 0o640, "cardprof-agent")
        if had_config:
            last.callback(_try, "restart", UNIT)
        else:
            undo.callback(_try, "disable", "--now", UNIT)
        last.callback(_try, "daemon-reload")
        _start(restart=changed)
        undo.pop_all()
        last.pop_all()
    shutil.rmtree(PREFIX.with_suffix(".old"), ignore_errors=True)
    os.sync()  # Cards tend to be switched off without notice.
    outcome = "Started the agent." if changed else "The agent was up to date, and runs on."
    return outcome + (" It is the Debian package's, so apt upgrades it." if is_packaged else "")


def main() -> None:
    parser = argparse.ArgumentParser("cardprof-agent-install", description=__doc__.splitlines()[0])
    parser.add_argument(
        "--credentials",
        type=Path,
        required=True,
        metavar="DIR",
        help="Take the agent's credentials from this folder.",
    )
    parser.add_argument(
        "--port", type=int, default=50051, help="Make a new agent listen on this port."
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="Set this in agent.yaml."
    )
    parser.add_argument(
        "--take-over", action="store_true", help="Install even if the card trusts another host."
    )
    arguments = parser.parse_args()
    os.umask(0o022)  # Launched programs load the collector from here.
    try:
        if os.geteuid() or not Path("/run/systemd/system").is_dir():
            raise Failure("this needs root, and a card that runs systemd")
        CONFIG.parent.mkdir(exist_ok=True)
        fcntl.flock(os.open(CONFIG.parent, os.O_RDONLY), fcntl.LOCK_EX)
        print(install(arguments))
    except (Failure, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
