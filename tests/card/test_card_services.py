"""Both ends under real systemd: the host from its Debian package, the card from `card install`."""

import re
import subprocess

import pytest

from support.card import CROSS_COMPILER
from support.container import Container
from support.product import Recording, assert_three_to_one, wait_for

pytest_plugins = ["support.card"]
pytestmark = pytest.mark.card

SSH = ("ssh", "-F", "/srv/ssh/ssh_config")
CALLS_THE_LIBRARY = "void work(double); int main(void) { work(600); }"


@pytest.fixture(scope="module")
def host(host_package, tmp_path_factory):
    """`alice` is in the daemon's group, and `bob` is not."""
    host = Container(tmp_path_factory.mktemp("host"))
    try:
        host.boot()
        host.run(f"dpkg --install {host.put(host_package)}")
        host.run("useradd -m -G cardprof alice; useradd -m bob")
        yield host
    finally:
        host.shut_down()


@pytest.fixture(scope="module")
def alice(host, guest, installer, bundle):
    """A user of a host that has installed the agent on the guest, from nothing."""
    config = guest.ssh_config.read_text().replace(str(guest.image), "/srv/ssh")
    for path in (guest.image / "key", guest.image / "known_hosts"):
        host.put(path, "/srv/ssh")
    host.run(
        "cat >/srv/ssh/ssh_config; chown alice /srv/ssh/key; chmod 600 /srv/ssh/key",
        input=config.encode(),
    )
    guest.remove_agent()
    arguments = guest.installation(host.put(bundle), "admin", " ".join(SSH))
    host.cardprof("root").run(*arguments, *guest.settings)
    yield host.cardprof("alice")
    installer.run(*guest.installation(bundle), "--take-over")


def exposure(machine, unit):
    rating = machine.run(f"systemd-analyze security {unit}").stdout
    return float(re.search(r"Overall exposure level .*: (\d+\.\d)", rating)[1])


def test_hardware_cycles_split_three_to_one(alice, guest, compile_for_card):
    program = compile_for_card("three_to_one.c")
    recording = alice.record("--card", guest.name, "--", program, 1000)
    (row,) = recording.rows("info")
    assert (row["card"], row["event"], row["lost"]) == (guest.name, "cycles", 0)
    assert_three_to_one(recording.by())


def test_the_running_units_are_rated_safe_and_fed_their_watchdogs(alice, host, guest):
    for machine, unit, worst in ((host, "cardprof", 2.5), (guest, "cardprof-agent", 4.5)):
        assert exposure(machine, unit) <= worst
        machine.run(f"systemd-analyze verify --recursive-errors=no {unit}.service")
        show = f"systemctl show -P WatchdogTimestampMonotonic {unit}"
        fed = machine.run(show).stdout.strip()
        # A busy guest's clock runs slowly, so this looks seldom, and from inside.
        machine.run(f"timeout 200 sh -c 'while [ $({show}) = {fed} ]; do sleep 7; done'")
        assert int(machine.run(show).stdout) > int(fed)
        assert machine.run(f"systemctl show -P NRestarts {unit}").stdout == "0\n"


def test_only_the_daemons_group_may_use_it(alice, host, guest):
    assert [row["health"] for row in alice.json("card", "list")["rows"]] == ["ok"]
    assert "socket_group" in host.cardprof("bob").fails("card", "list")
    assert "sudo" in alice.fails("card", "add", "other", "127.0.0.1:1", "--credentials", "keys")
    host.run("ls /var/lib/cardprof", user="alice", status=2)


@pytest.fixture
def offload_server(guest, compile_for_card):
    """Starts it as a service of its own, and returns its pid."""
    program = compile_for_card("offload_server.c")

    def start(preparation):
        guest.run(
            f"cd /srv && rm -f ask answer && mkfifo ask answer && {preparation} >server.env && "
            "systemd-run --unit server --uid ordinary -p PrivateTmp=yes "
            f"-p EnvironmentFile=/srv/server.env sh -c 'exec {program} <>/srv/ask 1<>/srv/answer' "
            "&& chmod 666 ask answer && systemctl restart server"
        )
        guest.run("echo 4 >/srv/ask; head -n1 /srv/answer")
        return int(guest.run("systemctl show -P MainPID server").stdout)

    yield start
    guest.run("systemctl stop server")


OFFLOAD = ("--while", "--", *SSH, "card", "echo 80000000 >/srv/ask; head -n1 /srv/answer")


def test_jit_code_in_an_offload_server_is_named(alice, guest, offload_server):
    pid = offload_server("cardprof-agent --print-env")
    for target in (("--pid", pid), ("--all",)):
        recording = alice.record("--card", guest.name, *target, *OFFLOAD)
        assert recording.process.stdout == "done\n"
        shares = recording.by("function", "--module", "[Dynamic]")
        assert_three_to_one(shares, "heavy_kernel", "light_kernel", 0.99 * sum(shares.values()))


def test_why_says_when_the_server_had_no_collector(alice, guest, offload_server):
    recording = alice.record("--card", guest.name, "--pid", offload_server("true"), *OFFLOAD)
    row = recording.rows("why")[0]
    assert row["share"] > 0.9
    assert "collector never loaded" in row["reason"]
    assert "cardprof-agent --print-env" in row["fix"]


def test_linux_and_its_ext4_module_are_named(alice, guest):
    work = ("dd", "if=/dev/zero", "of=zeros", "bs=1k", "count=60000")
    rows = alice.record("--card", guest.name, "--", *work).rows(
        "report", "--group-by", "module,function"
    )
    listed = guest.run("grep -i ' [tw] ' /proc/kallsyms").stdout
    for module, suffix in (("vmlinux", ""), ("ext4.ko", "\t[ext4]")):
        names = [row["function"] for row in rows if row["module"] == module]
        names = [name for name in names if not name.endswith("@plt")]  # Stubs have no symbols.
        assert len(names) >= 5
        assert [name for name in names if f" {name}{suffix}\n" not in listed] == []


@pytest.fixture
def stripped_library(guest, compile_c, compile_for_card, tmp_path):
    """The unstripped library here, and a program there that uses it stripped."""
    source = '#define HEAVY heavy\n#define LIGHT light\n#include "three_to_one.c"\n'
    (tmp_path / "exports").write_text("{ global: work; local: *; };")
    flags = ("-shared", "-fPIC", f"-Wl,--version-script={tmp_path}/exports")
    whole = compile_c(source, *flags, name="sysroot/libwork.so", compiler=CROSS_COMPILER)
    stripped = tmp_path / "libwork.so"
    subprocess.run(["aarch64-linux-gnu-strip", whole, "-o", stripped], check=True)
    guest.put(stripped)
    return whole, compile_for_card(CALLS_THE_LIBRARY, f"-L{tmp_path}", "-lwork", "-Wl,-rpath,/srv")


def test_a_stripped_library_is_named_later_from_a_sysroot(alice, host, guest, stripped_library):
    whole, program = stripped_library
    recording = alice.record("--card", guest.name, "--", program)
    row = recording.rows("why")[0]
    assert (row["module"], row["reason"].split(":")[0]) == ("libwork.so", "stripped")
    host.put(whole, "/srv/sysroot/usr/lib")
    recording.resolve("--search-dir", "runtime=/srv/sysroot")
    assert_three_to_one(recording.by())

    host.run(
        "echo 'search_dirs: /srv/sysroot' >>/etc/cardprof/config.yaml; systemctl reload cardprof"
    )
    wait_for(lambda: "more samples have names" in host.run("journalctl -t cardprof").stdout, 60)


def test_a_session_outlasts_an_upgrade_of_the_hosts_package(
    alice, host, guest, host_package, compile_for_card
):
    program = compile_for_card("three_to_one.c", name="outlasting")
    script = f"{program} 400; until [ -e /tmp/upgraded ]; do sleep 1; done; {program} 400"
    path = alice.new_path()
    running = alice.start("record", "-o", path, "--card", guest.name, "--", "sh", "-c", script)
    wait_for(lambda: not guest.run("pgrep --exact sleep", status=None).returncode, 120)
    show = "systemctl show -P MainPID cardprof"
    before = host.run(show).stdout
    host.run(f"dpkg --install /srv/{host_package.name}")
    assert host.run(show).stdout not in (before, "0\n")
    guest.run("touch /tmp/upgraded")
    assert running.wait() == 0, running.communicate()
    (row,) = Recording(alice, path).rows("info")
    assert (row["lost"], row["cut_short"]) == (0, None)
    assert_three_to_one(Recording(alice, path).by("function", "--process", "outlasting"))


def test_after_a_power_cut_what_was_spooled_arrives(alice, guest, compile_for_card):
    """The program runs only once the link is down, so all of its samples come from the spool."""
    program = compile_for_card("three_to_one.c", name="spooled")
    script = f"until [ -e /tmp/cut ]; do sleep 0.2; done; {program} 600; touch /tmp/ran; sleep 999"
    session = alice.run("record", "--detach", "--card", guest.name, "--", "sh", "-c", script)
    boot = guest.run("cat /proc/sys/kernel/random/boot_id").stdout.strip()
    guest.run(
        "sync; systemd-run sh -c 'sleep 1; ip address flush scope global; touch /tmp/cut; "
        "until [ -e /tmp/ran ]; do sleep 0.2; done; sleep 5; echo b >/proc/sysrq-trigger'"
    )
    guest.wait_for_ssh(f"! grep {boot} /proc/sys/kernel/random/boot_id")
    alice.run("session", "wait", session.stdout.strip(), status=None)
    alice.run("session", "fetch", session.stdout.strip(), "-o", path := alice.new_path())
    recording = Recording(alice, path)
    assert recording.rows("info")[0]["cut_short"]
    # By module, because the binary never crossed the link, and its names depend on the cache.
    assert recording.by("module", "--process", "spooled", measure="samples")["spooled"] > 0.85 * 600
