"""Tells podman's and Docker's containers by their cgroups, and asks the engines for their names."""

import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cardprof.agent.processes import cgroups
from cardprof.common.errors import CardprofError

SHORT_ID_DIGITS = 12
_ENGINES = ("podman", "docker")
_ASKING_S = 10
# Every engine names a container's cgroup after its id. podman's monitor has one beside it.
_CGROUP = re.compile(
    rb"^\d+:[^:]*:((?:/[^\n]*)?/(?:[a-z-]*-)?(?<!conmon-)([0-9a-f]{64})[^/\n]*)", re.M
)
_DOCKER_STORE = Path("/var/lib/docker/containers")
_PODMAN_STORE = Path("/var/lib/containers/storage")


class Container(NamedTuple):
    id: str
    cgroup: bytes  # As /proc/PID/cgroup has it.


def container_in(cgroup_file: bytes) -> Container | None:
    """Returns the container of the process that has this /proc/PID/cgroup."""
    match = _CGROUP.search(cgroup_file)
    return Container(match[2].decode(), match[1]) if match else None


def names(environment: Mapping[bytes, bytes]) -> Iterator[dict[str, str]]:
    """Yields the containers' names by their ids, once for each place that knows some.

    A service may read the engines' files, but not use the engines. A user has it the other way.
    """
    yield dict(_stored_names())
    for engine in _ENGINES:
        command = [engine, "ps", "--no-trunc", "--format", "{{.ID}} {{.Names}}"]
        with suppress(OSError, subprocess.SubprocessError):
            listing = subprocess.run(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_ASKING_S,
            ).stdout
            yield dict(re.findall(r"^([0-9a-f]{64}) ([\w.-]+)", os.fsdecode(listing), re.M))


def _stored_names() -> Iterator[tuple[str, str]]:
    unreadable = (OSError, ValueError, LookupError, TypeError)
    with suppress(OSError):
        for path in _DOCKER_STORE.glob("*/config.v2.json"):
            with suppress(*unreadable):
                yield path.parent.name, str(json.loads(path.read_bytes())["Name"]).lstrip("/")
        for path in _PODMAN_STORE.glob("*-containers/*containers.json"):
            with suppress(*unreadable):
                yield from ((c["id"], c["names"][0]) for c in json.loads(path.read_bytes()))


def _running() -> dict[str, Container]:
    found = {}
    for path in Path("/proc").glob("[0-9]*/cgroup"):
        with suppress(OSError):
            if container := container_in(path.read_bytes()):
                found[container.id] = container
    return found


def cgroup_of(name: str, environment: Mapping[bytes, bytes]) -> bytes:
    """Returns the folder of a running container's cgroup. `name` may be the start of its id."""
    running = _running()
    known: dict[str, str] = {}
    if len(name) < SHORT_ID_DIGITS or not any(each.startswith(name) for each in running):
        for found in names(environment):
            known |= found
            for each in running.keys() & found.keys():
                if found[each] == name:
                    return cgroups.find(running[each].cgroup)
    if len(ids := [each for each in running if each.startswith(name)]) == 1:
        return cgroups.find(running[ids[0]].cgroup)
    if name in known.values():
        raise CardprofError(
            f"the container {name} is not running, or has no cgroup of its own; in that case use "
            "--pid with its first process, whose children are followed"
        )
    listed = sorted(known.get(each, each[:SHORT_ID_DIGITS]) for each in running)
    raise CardprofError(
        f"no container called {name} is running; "
        + (f"choose from {', '.join(listed)}" if listed else "start it first")
    )
