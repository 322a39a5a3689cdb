import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support import needs
from support.processes import compile_into, spawning
from support.product import Cardprof, wait_for
from support.viewer import chromium

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), derandomize=False, max_examples=2000
)
settings.load_profile("quick")
# The tests sample only their own processes here. Whole CPUs are sampled on the emulated card.
os.environ["CARDPROF_WHOLE_CPUS"] = "0"


@pytest.fixture
def cardprof(tmp_path):
    return Cardprof(tmp_path)


@pytest.fixture
def compile_c(tmp_path):
    """Builds a file of tests/programs, or source text, into the test's folder."""
    return partial(compile_into, tmp_path)


@pytest.fixture
def with_itt(compile_c):
    """Builds as `compile_c` does, with Intel's ITT library."""
    itt = needs.fetched("itt")
    flags = (f"-I{itt}/include", f"-I{needs.ROOT}/agent/shims", itt / "lib/libittnotify.a")
    return lambda source: compile_c(source, *flags, "-pthread")


@pytest.fixture
def spawn():
    """Starts processes that end with the test."""
    with spawning() as spawn:
        yield spawn


@pytest.fixture
def cgroup():
    """Gives a new cgroup's path, and the folder of one within it."""
    needs.root()
    own = Path("/proc/self/cgroup").read_text().partition("0::")[2].strip()
    top = next(
        Path("/sys/fs/cgroup", n) for n in ("unified", "") if Path("/sys/fs/cgroup", n).is_dir()
    )
    path = f"{own.rstrip('/')}/cardprof-test-{os.getpid()}"
    (inner := top / path[1:] / "inner").mkdir(parents=True)
    yield path, inner
    wait_for(lambda: not (inner / "cgroup.procs").read_text())
    inner.rmdir(), inner.parent.rmdir()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Any error in its console fails the test."""
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        page, faults = context.new_page(), []
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append("a name ran as code"), dialog.dismiss()))
        yield page
        assert not faults
