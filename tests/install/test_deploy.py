"""What can be checked of the units, samples and installer without a card."""

import json
import os
import re
import socket
import subprocess
import sys
import tarfile
import tomllib

import pytest

from cardprof.agent.settings import Settings as AgentSettings
from cardprof.host.home import Home
from cardprof.host.settings import Settings as HostSettings
from support import needs

DEPLOY = needs.ROOT / "deploy"


def uncommented(sample, folder):
    text = re.sub(r"^#(?=\w|  )", "", sample.read_text(), flags=re.M)
    (folder / sample.name).write_text(text.replace("/srv/card/", f"{folder}/"))
    return folder / sample.name


def test_the_agents_requirements_are_the_projects_first():
    lines = (DEPLOY / "agent-requirements.txt").read_text().splitlines()
    agents = [line for line in lines if not line.startswith("#")]
    text = (needs.ROOT / "pyproject.toml").read_text()
    projects = tomllib.loads(text)["project"]["dependencies"]
    assert agents == [one for one in projects if one in text.partition("# The host.")[0]]


def test_the_agents_sample_shows_every_setting_at_its_default(tmp_path):
    sample = DEPLOY / "agent/agent.yaml"
    shipped, spelt_out = map(AgentSettings.read, (sample, uncommented(sample, tmp_path)))
    assert set(re.findall(r"^#?(\w+):", sample.read_text(), re.M)) == set(vars(shipped))
    shipped.directory, shipped.spool = spelt_out.directory, spelt_out.spool  # Found at the start.
    assert shipped == spelt_out
    assert not (shipped.allow_attach or shipped.allow_all)


def test_the_hosts_sample_is_valid_with_every_line_in_use(tmp_path):
    for name in ("boot", "sysroot"):
        (tmp_path / name).mkdir()
    sample, home = DEPLOY / "host/config.yaml", Home(*[tmp_path] * 4)
    assert not HostSettings.read(home, sample).listen
    settings = HostSettings.read(home, uncommented(sample, tmp_path))
    assert (len(settings.search.dirs), settings.retention.max_age_days) == (2, 90)


@pytest.mark.parametrize(("unit", "worst"), [("host/cardprof", 25), ("agent/cardprof-agent", 45)])
def test_systemd_rates_the_unit_safe(unit, worst):
    if os.geteuid():  # systemd-analyze would make this folder, which only root may do.
        needs.file("/run/systemd")
    rating = ["security", "--offline=true", f"--threshold={worst}", DEPLOY / f"{unit}.service"]
    done = subprocess.run([needs.tool("systemd-analyze"), *rating], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def empty_bundle(tmp_path):
    manifest = {"format": 2, "version": "0", "architecture": "amd64", "stamp": "0" * 16}
    (tmp_path / "bundle.json").write_text(json.dumps(manifest))
    with tarfile.open(tmp_path / "empty.bundle", "w:gz") as bundle:
        bundle.add(tmp_path / "bundle.json", "top/bundle.json")
    return tmp_path / "empty.bundle"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (("c0", "--bundle", "absent"), 1, "absent: No such file"),
        (("c0", "--bundle", sys.executable), 1, "cardprof card bundle"),
        (("local",), 1, "cannot be a card's name"),
        (("c0", "--address", "c0"), 1, "is not HOST:PORT"),
        (("c0", "--set", "allow_all"), 2, "KEY=VALUE"),
        (("c0", "--ssh", "no-such-ssh"), 1, "no-such-ssh is not installed"),
        (("c0", "--ssh", "ssh '"), 1, "cannot split --ssh"),
        (("c0", "--", "-v"), 1, "is not [USER@]HOST"),
    ],
)
def test_install_refuses_a_mistake_before_any_login(
    cardprof, empty_bundle, arguments, status, said
):
    usual = ("--bundle", empty_bundle, "--ssh", "false")
    assert said in cardprof.fails("card", "install", *usual, *arguments, status=status)


def test_install_says_which_login_must_work(cardprof, empty_bundle):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ssh = f"{needs.tool('ssh')} -F /dev/null -p {closed.getsockname()[1]}"
        arguments = ("c0", "127.0.0.1", "--bundle", empty_bundle, "--ssh", ssh)
        message = cardprof.fails("card", "install", *arguments)
    assert "Connection refused" in message
    assert f"`{ssh} 127.0.0.1` must work first" in message
    assert cardprof.json("card", "list")["rows"] == []
