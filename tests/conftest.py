import subprocess

import pytest
from hypothesis import HealthCheck, settings

from support import needs
from support.product import Cardprof

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), derandomize=False, max_examples=2000
)
settings.load_profile("quick")


@pytest.fixture
def cardprof(tmp_path):
    return Cardprof(tmp_path)


@pytest.fixture
def compile_c(tmp_path):
    """Builds a file of tests/programs, or source text, into the test's folder."""

    def compile_c(source, *flags, name=None, compiler="cc"):
        if source.endswith((".c", ".cpp")):
            path = needs.PROGRAMS / source
        else:
            path = tmp_path / f"{(name or 'program').replace('/', '_')}.c"
            path.write_text(source)
        output = tmp_path / (name or path.stem)
        output.parent.mkdir(parents=True, exist_ok=True)
        usual = ["-O1", "-g", "-fno-omit-frame-pointer", "-D_GNU_SOURCE", "-Wl,--build-id"]
        command = [needs.tool(compiler), *usual, f"-I{needs.PROGRAMS}", path, "-o", output, *flags]
        subprocess.run(command, check=True)
        return output

    return compile_c


@pytest.fixture
def spawn():
    """Starts processes that end with the test."""
    started = []

    def spawn(command, **options):
        started.append(subprocess.Popen(list(map(str, command)), **options))
        return started[-1]

    yield spawn
    for process in reversed(started):
        with process:
            process.kill()
