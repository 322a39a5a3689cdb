"""Records from Python, in a helper process. docs/guide/python.md is the manual."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal

from cardprof.api.keywords import AnyPath, Names, Paths
from cardprof.api.result import Result
from cardprof.common.errors import CardprofError
from cardprof.common.launching.caller import Caller
from cardprof.recording.launching_helper import LaunchingHelper
from cardprof.recording.request import Outcome, Request, unused_result_path


def record(
    command: Sequence[AnyPath] = (),
    *,
    output: AnyPath | None = None,
    card: Names = (),
    send: Paths = (),
    analysis: Paths = (),
    kernel: Names = (),
    launches: int | None = None,
    event: Names = (),
    frequency: int | None = None,
    call_graph: Literal["sparse", "fp", "dwarf", "none"] | None = None,
    delay: float | None = None,
    capture_range: str | None = None,
    duration: float | None = None,
    grace: float | None = None,
    search_dir: Paths = (),
    env: Mapping[str, str] | None = None,
    no_inject: bool = False,
    jit_lines: bool = False,
    no_launch_stacks: bool = False,
    no_python_frames: bool = False,
    interpreter_frames: bool = False,
    pid: int | None = None,
    all: bool = False,
    container: str | None = None,
    cgroup: AnyPath | None = None,
    with_host: bool = False,
) -> Result:
    """Records as `cardprof record --quiet` does, and returns the result.

    A program that fails still gives a result. A KeyboardInterrupt acts as Ctrl-C does on the
    command line, and is raised again once the result is complete.
    """
    if isinstance(command, str | os.PathLike):
        raise TypeError(f"the command must be a list of words, such as [{os.fspath(command)!r}]")
    output = Path(output or unused_result_path()).absolute()
    credentials = os.environ.get("CARDPROF_CREDENTIALS")
    request = Request(
        command=_words(command),
        output=output,
        cards=_words(card),
        sent_paths=tuple(map(Path, _words(send))),
        analyses=_words(analysis),
        kernels=_words(kernel),
        launch_count=launches,
        events=_words(event),
        frequency_hz=frequency,
        call_graph=call_graph,
        delay_s=delay,
        capture_range=capture_range,
        duration_s=duration,
        grace_s=grace,
        search_dirs=_words(search_dir),
        variables=tuple(f"{name}={value}" for name, value in (env or {}).items()),
        no_inject=no_inject,
        jit_lines=jit_lines,
        no_launch_stacks=no_launch_stacks,
        no_python_frames=no_python_frames,
        interpreter_frames=interpreter_frames,
        pid=pid,
        all_processes=all,
        container=container,
        cgroup=None if cgroup is None else os.fsdecode(cgroup),
        is_host_command=bool(command and (pid or all or container or cgroup)),
        with_host=with_host,
        daemon_address=os.environ.get("CARDPROF_DAEMON"),
        credentials=Path(credentials) if credentials else None,
    )
    return Result(output, _record_in_helper(request).exit_status)


def _words(given: Paths | None) -> tuple[str, ...]:
    if isinstance(given, str | os.PathLike):
        return (os.fsdecode(given),)
    return tuple(map(os.fsdecode, given or ()))


def _record_in_helper(request: Request) -> Outcome:
    with closing(Caller.of_this_thread()) as caller:
        recorder = LaunchingHelper("cardprof.recording.recorder", caller)
    interrupts: list[KeyboardInterrupt] = []
    try:
        recorder.send(request)
        while True:
            try:
                reply = recorder.receive()
                break
            except KeyboardInterrupt as interrupt:
                interrupts.append(interrupt)
                recorder.send(len(interrupts))
    finally:
        recorder.finish()
    if interrupts:
        raise interrupts[0]
    if isinstance(reply, Outcome):
        return reply
    if isinstance(reply, CardprofError):
        raise reply
    raise CardprofError(
        f"the helper process that was recording ended with {recorder.how_it_ended()}"
    )
