"""`cardprof card install` on a card that has an agent already."""

import os

import pytest

from support import bundles

pytest_plugins = ["support.card"]
pytestmark = pytest.mark.card

PID = "systemctl show -P MainPID cardprof-agent"
CONFIG = "cat /etc/cardprof/agent.yaml"
CERTIFICATE = "cat /etc/cardprof/agent-credentials/certificate.pem"


def agent_version(cardprof):
    (row,) = cardprof.json("card", "list")["rows"]
    return row["version"]


@pytest.fixture
def put_back(card, cardprof, bundle):
    """For a test that changes the installed code. A copy saves compiling it again."""
    card.run("cp -al /opt/cardprof-agent /opt/kept")
    yield
    card.run(
        "systemctl stop cardprof-agent; cd /opt; rm -rf cardprof-agent; mv kept cardprof-agent"
    )
    cardprof.run(*card.installation(bundle), *card.settings)


def test_the_same_bundle_renews_without_a_restart(cardprof, card, bundle):
    pid, config, certificate = (card.run(script).stdout for script in (PID, CONFIG, CERTIFICATE))
    assert "up to date" in cardprof.run(*card.installation(bundle, "admin")).stderr
    assert (card.run(PID).stdout, card.run(CONFIG).stdout) == (pid, config)
    assert card.run(CERTIFICATE).stdout != certificate
    assert card.run("find /tmp -name key.pem").stdout == ""


def test_sudo_may_ask_for_a_password(cardprof, card, bundle):
    card.run(
        "useradd asked && echo asked:secret | chpasswd --crypt-method SHA512 && "
        "echo 'asked ALL=(ALL) ALL' >/etc/sudoers.d/asked"
    )
    assert "no terminal" in cardprof.fails(*card.installation(bundle, "asked"))
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal) as stdin:
        process = cardprof.start(*card.installation(bundle, "asked"), stdin=stdin)
        shown = ""
        while not shown.endswith("password for asked: ") and (more := process.stdout.read(1)):
            shown += more
        keys.write(b"secret\n")
        assert "arm answers" in process.stdout.read(), shown + process.stderr.read()
    assert process.wait() == 0


def test_a_new_release_replaces_the_old_and_keeps_the_settings(cardprof, card, bundle, put_back):
    version, config = agent_version(cardprof), card.run(CONFIG).stdout
    change = ("cardprof/common/link.py", "=cardprof.__version__,", "='99.0',")
    cardprof.run(*card.installation(bundles.of_another_release(bundle, cardprof.folder, *change)))
    assert (version != "99.0", agent_version(cardprof)) == (True, "99.0")
    assert card.run(CONFIG).stdout == config


def test_a_release_that_cannot_run_leaves_the_old_one_running(cardprof, card, bundle):
    state = f"{PID}; ls -A /opt; cat /opt/cardprof-agent/bundle.json"
    before = card.run(state).stdout
    change = ("cardprof/agent/main.py", "import argparse", "import not_on_this_card")
    broken = bundles.of_another_release(bundle, cardprof.folder, *change)
    assert "not_on_this_card" in cardprof.run(*card.installation(broken), status=1).stderr
    assert card.run(state).stdout == before


@pytest.mark.parametrize(
    ("setting", "said"),
    [("max_sessions=many", "must be a whole number"), ("run_as=absent", "does not exist")],
)
def test_a_setting_that_stops_the_agent_is_taken_back(cardprof, card, bundle, setting, said):
    before = card.run(f"{CONFIG}; {CERTIFICATE}").stdout
    failed = cardprof.run(*card.installation(bundle), "--set", setting, status=1)
    assert said in failed.stderr.splitlines()[-1]
    assert card.run(f"{CONFIG}; {CERTIFICATE}").stdout == before
    assert agent_version(cardprof)


def test_another_hosts_card_is_not_taken_unasked(cardprof, guest, installer, bundle):
    assert "--take-over" in cardprof.run(*guest.installation(bundle), status=1).stderr
    assert cardprof.json("card", "list")["rows"] == []
    assert agent_version(installer)


def test_what_the_card_lacks_is_named(cardprof, guest, bundle):
    assert "cannot become root" in cardprof.fails(*guest.installation(bundle, "ordinary"))
    other = bundles.written("amd64", cardprof.folder)
    assert "bundle --arch arm64" in cardprof.fails(*guest.installation(other))


def test_without_a_bundle_it_builds_the_cards_own(cardprof, card, bundle):
    arguments = [word for word in card.installation(bundle) if word not in ("--bundle", bundle)]
    assert "up to date" in bundles.keeping_parts(cardprof).run(*arguments).stderr


def test_the_arm64_package_serves_too(cardprof, card, bundle, agent_package, put_back):
    card.remove_agent()
    # The guest's own packages were only unpacked, so dpkg does not know of them.
    package = card.put(agent_package)
    card.run(f"touch /var/lib/dpkg/status; dpkg --force-depends --install {package}")
    try:
        assert "apt upgrades it" in cardprof.run(*card.installation(bundle), *card.settings).stderr
        recording = cardprof.record("--card", card.name, "--", "id", "--user", "--name")
        assert recording.process.stdout == "cardprof-run\n"
    finally:
        card.run("dpkg --purge cardprof-agent")
    card.run("ls /usr/lib/cardprof-agent || systemctl is-active cardprof-agent", status=3)
