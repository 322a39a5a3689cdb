import os
from functools import partial

import pytest
from hypothesis import HealthCheck, settings

from support.processes import compile_into, spawning
from support.product import Cardprof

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
def spawn():
    """Starts processes that end with the test."""
    with spawning() as spawn:
        yield spawn
