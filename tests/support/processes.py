"""Builds and starts the programs that tests run. conftest.py has these as fixtures."""

import subprocess
from contextlib import contextmanager

from support import needs


def compile_into(folder, source, *flags, name=None, compiler="cc"):
    """Builds a file of tests/programs, or source text, and returns the output's path."""
    if source.endswith((".c", ".cpp")):
        path = needs.PROGRAMS / source
    else:
        path = folder / f"{(name or 'program').replace('/', '_')}.c"
        path.write_text(source)
    output = folder / (name or path.stem)
    output.parent.mkdir(parents=True, exist_ok=True)
    usual = ["-O1", "-g", "-fno-omit-frame-pointer", "-D_GNU_SOURCE", "-Wl,--build-id"]
    command = [needs.tool(compiler), *usual, f"-I{needs.PROGRAMS}", path, "-o", output, *flags]
    subprocess.run(command, check=True)
    return output


@contextmanager
def spawning():
    """Yields a function that starts processes, which are killed at the end."""
    started = []

    def spawn(command, **options):
        started.append(subprocess.Popen(list(map(str, command)), **options))
        return started[-1]

    try:
        yield spawn
    finally:
        for process in reversed(started):
            with process:
                process.kill()
