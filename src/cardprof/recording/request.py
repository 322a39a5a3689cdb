"""What `record` is asked for, and what comes of it. It imports little, for a quick start."""

import itertools
import os
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.common.ssh_cards import is_ssh_card

CALL_GRAPHS = ("sparse", "fp", "dwarf", "none")
SAMPLERS = ("direct", "python-perf")
_LONGEST_S = 10**9
_LONGEST_NAME, _LONGEST_KERNEL_NAME = 1024, 8192


@dataclass(frozen=True)
class Request:
    """What to record, with a field for each flag of `cardprof record`. It checks its values."""

    command: tuple[str, ...] = ()
    output: Path | None = None
    cards: tuple[str, ...] = ()
    sent_paths: tuple[Path, ...] = ()
    analyses: tuple[str, ...] = ()
    gpu_interval_s: float | None = None
    kernels: tuple[str, ...] = ()
    launch_count: int | None = None
    save_launch: str | None = None
    events: tuple[str, ...] = ()
    counted: tuple[str, ...] = ()
    frequency_hz: int | None = None
    period: int | None = None
    sampler: str = "direct"
    no_utilisation: bool = False
    waits: bool = False
    call_graph: str | None = None
    stack_bytes: int | None = None
    delay_s: float | None = None
    capture_range: str | None = None
    duration_s: float | None = None
    grace_s: float | None = None
    variables: tuple[str, ...] = ()
    no_inject: bool = False
    jit_lines: bool = False
    no_launch_stacks: bool = False
    no_python_frames: bool = False
    interpreter_frames: bool = False
    start_paused: bool = False
    detach: bool = False
    pid: int | None = None
    all_processes: bool = False
    container: str | None = None
    cgroup: str | None = None
    is_host_command: bool = False
    with_host: bool = False
    search_dirs: tuple[str, ...] = ()
    config: Path | None = None
    daemon_address: str | None = None
    credentials: Path | None = None
    store: str | None = None
    window_s: float | None = None
    labels: tuple[str, ...] = ()
    runs_trials: bool = False  # For `sweep`, as in agent.proto.

    def __post_init__(self) -> None:
        self._check_values()
        self._check_target()
        self._check_combinations()
        self._check_store()

    @property
    def launches(self) -> bool:
        """Whether an agent starts the program, as opposed to recording what already runs."""
        return not self._running_targets

    @property
    def _running_targets(self) -> list[str]:
        given = {"--pid": self.pid, "--all": self.all_processes or None}
        given_names = {"--container": self.container, "--cgroup": self.cgroup}
        return [flag for flag, value in (*given.items(), *given_names.items()) if value is not None]

    @property
    def is_alone(self) -> bool:
        """Whether its result is its own, even if a launcher has started it as a rank."""
        return self.runs_trials or self.with_host

    @property
    def launch_to_save(self) -> tuple[str, int]:
        """The kernel of --save-launch, and the number of its launch."""
        name, _, number = (self.save_launch or "").partition(":")
        return name.strip(), int(number[:11]) if number.isdecimal() else 0 if number else 1

    @property
    def has_ssh_card(self) -> bool:
        """Whether the command must use its own daemon, which logs in with the user's keys."""
        return any(map(is_ssh_card, self.cards))

    def for_host(self) -> "Request":
        """Returns the request for the command of `--with-host`.

        Events, analyses and what ends or narrows the session are meant for the card alone.
        """
        shared = (
            "command frequency_hz no_utilisation waits call_graph stack_bytes grace_s no_inject "
            "jit_lines no_launch_stacks no_python_frames interpreter_frames variables"
        )
        return Request(**{name: getattr(self, name) for name in shared.split()})

    def _check_values(self) -> None:
        _check_whole_number("--frequency", self.frequency_hz, 1, 10**6)
        _check_whole_number("--period", self.period, 1, 2**63 - 1)
        _check_whole_number("--stack-bytes", self.stack_bytes, 8, 65528)
        _check_whole_number("--pid", self.pid, 1, 2**31 - 1)
        _check_whole_number("--launches", self.launch_count, 1, 10**9)
        for kernel in self.kernels:
            _check_name("--kernel", kernel.strip(), _LONGEST_KERNEL_NAME)
        _check_seconds("--gpu-interval", self.gpu_interval_s, 1e-5, 1)
        _check_seconds("--grace", self.grace_s, 0, _LONGEST_S)
        _check_seconds("--delay", self.delay_s, 0, _LONGEST_S)
        _check_name("--capture-range", self.capture_range)
        _check_name("--container", self.container)
        if self.save_launch is not None:
            _check_name("--save-launch", self.launch_to_save[0])
            _check_whole_number("--save-launch NAME:N", self.launch_to_save[1], 1, 10**9)
        _check_name("--cgroup", self.cgroup)
        if not (self.container or "").isascii():
            raise CardprofError("--container takes a container's name or id")
        _check_seconds("--duration", self.duration_s, 0, _LONGEST_S)
        if self.duration_s == 0:
            raise CardprofError("--duration must be above 0; leave it out to record to the end")
        _check_choice("--call-graph", self.call_graph or "sparse", CALL_GRAPHS)
        _check_choice("--sampler", self.sampler, SAMPLERS)
        if any("=" not in variable[1:] for variable in self.variables):
            raise CardprofError("--env takes NAME=VALUE")

    def _check_target(self) -> None:
        if len(targets := self._running_targets) > 1:
            raise CardprofError(f"give {targets[0]} or {targets[1]}, not both")
        if self.with_host and not self.is_host_command:
            raise CardprofError("--with-host records the command of --while; add --while")
        if self.with_host and self.all_processes and not self.cards:
            raise CardprofError(
                "--all already records this machine; leave out --with-host, and give --while the "
                "command `cardprof run -- COMMAND` to have it traced"
            )
        if self.is_host_command and (self.launches or not self.command):
            raise CardprofError(
                "--while needs --pid, --all, --container or --cgroup, and then -- HOST_COMMAND"
            )
        if self.launches and not self.command:
            raise CardprofError("say what to record: -- COMMAND, --pid PID or --all")
        if self.command and not self.launches and not self.is_host_command:
            raise CardprofError(f"to run a command beside {targets[0]}, add --while")

    def _check_combinations(self) -> None:
        if self.variables and not (self.launches or self.with_host):
            raise CardprofError("--env is for a program that cardprof launches")
        if self.no_inject and (self.start_paused or self.capture_range):
            flag = "--start-paused" if self.start_paused else "--capture-range"
            raise CardprofError(f"{flag} needs the shims that --no-inject keeps out")
        if self.save_launch and (self.no_inject or not self.launches):
            raise CardprofError(
                "--save-launch is for a program that cardprof launches, without --no-inject"
            )
        if self.sent_paths and not (self.cards and self.launches):
            raise CardprofError("--send is for a program that cardprof launches on a --card")
        if self.detach and self.has_ssh_card:
            raise CardprofError(
                "--detach needs an installed card, since a daemon does not log in for you; use "
                "`cardprof card install`"
            )
        if self.detach and not self.cards:
            raise CardprofError("--detach needs --card, and a running daemon")
        if self.detach and self.is_host_command:
            raise CardprofError("--detach cannot wait for a --while command")
        if self.stack_bytes and self.call_graph != "dwarf":
            raise CardprofError("--stack-bytes needs --call-graph dwarf")
        if self.frequency_hz and self.period:
            raise CardprofError("give -F or -c, not both")
        if self.waits and self.no_utilisation:
            raise CardprofError(
                "--waits explains utilisation, so it cannot go with --no-utilisation"
            )

    def _check_store(self) -> None:
        if self.store is None:
            if self.window_s is not None or self.labels:
                raise CardprofError("--window and --label need --store")
            return
        from cardprof.host import store_terms as terms

        terms.checked_url(self.store)
        terms.checked_labels(terms.parsed_labels(self.labels))
        _check_seconds("--window", self.window_s, terms.SHORTEST_WINDOW_S, terms.LONGEST_WINDOW_S)
        if self.detach:
            raise CardprofError(
                "this command itself writes to --store, so it cannot --detach; give the daemon's "
                "configuration a `store`"
            )
        given = {
            "--analysis": set(self.analyses) - {"hotspots"},
            "--kernel": self.kernels,
            "--count": self.counted,
            "--waits": self.waits,
            "--save-launch": self.save_launch,
            "--capture-range": self.capture_range,
            "--start-paused": self.start_paused,
            "--with-host": self.with_host,
        }
        if flag := next(filter(given.get, given), None):
            raise CardprofError(f"a store keeps only samples and device time; leave out {flag}")
        terms.check_installed()


@dataclass(frozen=True)
class Stored:
    """What a recording put into a store."""

    url: str
    windows: int
    samples: int


@dataclass(frozen=True)
class Outcome:
    """What a recording gave."""

    session: str
    result: Path | None  # None for a detached session, and for a store alone.
    exit_status: int  # The program's or the host command's, as a shell gives it.
    is_last: bool = True  # False while other ranks are still recording into the result.
    stored: Stored | None = None


def unused_result_path() -> Path:
    """Returns the first of r000.cardprof, r001.cardprof and so on that does not exist."""
    paths = (Path(f"r{number:03}.cardprof") for number in itertools.count())
    return next(path for path in paths if not os.path.lexists(path))


def _check_whole_number(flag: str, value: int | None, least: int, most: int) -> None:
    given: object = value  # A caller of the Python API may have ignored the types.
    if value is not None and not (isinstance(given, Integral) and least <= value <= most):
        raise CardprofError(f"{flag} takes a whole number from {least} to {most}, not {value!r}")


def _check_seconds(flag: str, value: float | None, least: float, most: float) -> None:
    given: object = value
    if value is not None and not (isinstance(given, Real) and least <= value <= most):
        raise CardprofError(
            f"{flag} takes a number of seconds from {least} to {most}, not {value!r}"
        )


def _check_name(flag: str, value: str | None, longest: int = _LONGEST_NAME) -> None:
    if value is not None and not (0 < len(os.fsencode(value)) <= longest and "\0" not in value):
        raise CardprofError(f"{flag} takes a name of 1 to {longest} bytes")


def _check_choice(flag: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise CardprofError(f"{flag}: {value!r} is not one of {', '.join(choices)}")
