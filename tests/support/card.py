"""Fixtures for the emulated card. One boot serves every test.

pytest_plugins = ["support.card"]
pytestmark = pytest.mark.card

def test_something(cardprof, card, compile_for_card):
    recording = cardprof.record("--card", card.name, "--", compile_for_card("three_to_one.c"))
"""

import shutil
import subprocess
import sys

import pytest

from support import bundles, needs
from support.guest import Guest
from support.product import Cardprof

CROSS_COMPILER = "aarch64-linux-gnu-gcc"


def pytest_collection_modifyitems(items):
    for item in items:
        if "guest" in item.fixturenames:  # Whichever comes first also builds, boots and installs.
            item.add_marker(pytest.mark.timeout(1200))


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    return bundles.written("arm64", tmp_path_factory.mktemp("bundle"))


def _package(tmp_path_factory, name, architecture):
    folder = tmp_path_factory.mktemp("package")
    script = needs.ROOT / "deploy/build_packages.py"
    choice = ("--only", name, "--arch", architecture)
    subprocess.run([sys.executable, script, *choice, "-o", folder], check=True)
    return next(folder.iterdir())


@pytest.fixture(scope="session")
def host_package(tmp_path_factory):
    needs.machine("x86_64")
    return _package(tmp_path_factory, "cardprof", "amd64")


@pytest.fixture(scope="session")
def agent_package(tmp_path_factory):
    needs.tool(CROSS_COMPILER)
    return _package(tmp_path_factory, "cardprof-agent", "arm64")


@pytest.fixture(scope="session")
def guest(tmp_path_factory):
    guest = Guest(tmp_path_factory.mktemp("guest"))
    try:
        guest.boot()
        yield guest
    finally:
        guest.shut_down()


@pytest.fixture(scope="session")
def installer(bundle, guest, tmp_path_factory):
    """The runner that has put this checkout's agent on the guest."""
    host = Cardprof(tmp_path_factory.mktemp("installer"))
    host.run(*guest.installation(bundle), *guest.settings)
    return host


@pytest.fixture
def card(guest, installer, cardprof):
    """The guest, with a running agent that the test's `cardprof` knows as `card.name`."""
    for folder in ("authority", "cards"):
        shutil.copytree(installer.home / folder, cardprof.home / folder)
    return guest


@pytest.fixture
def compile_for_card(guest, compile_c):
    """Like `compile_c`, but copies the program to the guest, and returns its path there."""
    return lambda *arguments, **options: guest.put(
        compile_c(*arguments, compiler=CROSS_COMPILER, **options)
    )
