"""Recording on the emulated arm64 card, whose agent runs in its hardened unit."""

import lzma
import re
import subprocess
import time
from collections import Counter

import pytest

from cardprof.store import parts
from cardprof.store.place import Place
from support import stacks
from support.product import assert_three_to_one, wait_for
from support.services import Daemon
from support.windows import queried

pytest_plugins = ["support.card"]
pytestmark = pytest.mark.card

COMPILES_AND_RUNS = r"""
cat >made.c <<'END'
#include <stdio.h>
int main(void) { return puts("made") < 0; }
END
tcc made.c -o made && ./made && tcc -run made.c
"""


def launch(cardprof, card, script, **options):
    return cardprof.record("--card", card.name, "--", "sh", "-ec", script, **options).process


def test_a_launched_program_compiles_code_writes_files_and_reaches_its_device(cardprof, card):
    card.run("chgrp render /dev/hwrng && chmod 660 /dev/hwrng")  # As udev does for a GPU.
    script = COMPILES_AND_RUNS + "echo kept >/tmp/kept; head -c 16 /dev/hwrng | wc -c"
    assert launch(cardprof, card, script).stdout.split() == ["made", "made", "16"]
    owners = card.run("stat -c %U /tmp/kept /var/lib/cardprof-run/made").stdout.split()
    assert owners == ["cardprof-run"] * 2


def test_a_launched_program_has_none_of_the_agents_privileges(cardprof, card):
    closed = "/etc/cardprof/agent-credentials/key.pem /var/lib/cardprof-agent/spool"
    card.run(f"ls {closed}")
    process = launch(cardprof, card, f"nice; env; cat /proc/self/status {closed}", status=1)
    sets = dict(re.findall(r"^Cap(Inh|Prm|Eff|Amb):\s*(\w+)", process.stdout, re.M))
    assert sets == dict.fromkeys(("Inh", "Prm", "Eff", "Amb"), "0" * 16)
    assert process.stdout.startswith("0\n")
    assert "NoNewPrivs:\t1" in process.stdout
    assert process.stderr.count("Permission denied") == 2
    assert not re.search("PRIVATE KEY|NOTIFY_SOCKET|WATCHDOG", process.stdout)


def test_a_duration_ends_another_users_program(cardprof, card):
    cardprof.record("--card", card.name, "--duration", 1, "--", "sleep", 1000, status=143)
    card.run("pgrep --exact sleep", status=1)


def test_dwarf_unwinds_arm64_code_without_frame_pointers(cardprof, card, compile_for_card):
    flags = ("-fomit-frame-pointer", "-fno-optimize-sibling-calls")
    program = compile_for_card("three_to_one.c", *flags, name="frameless")
    recording = cardprof.record(
        "--card", card.name, "--call-graph", "dwarf", "-F", 499, "--", program, 600
    )
    totals = recording.by(measure="total_share")
    assert_three_to_one(totals)
    for caller in ("work", "main"):
        assert totals[caller] >= 0.99 * (totals["heavy"] + totals["light"])


def test_the_default_gives_whole_stacks_on_arm64(cardprof, card, compile_for_card):
    program = compile_for_card("stacks.c", *stacks.OPTIMISED, "-mbranch-protection=standard")
    # Given a rate, Linux starts with a burst of samples inside exec, where there is no stack yet.
    recording = cardprof.record("--card", card.name, "-c", 2_000_003, "--", program, *stacks.KINDS)
    stacks.assert_whole_and_right(stacks.stacks_of(recording))


def test_all_names_the_work_of_a_process_that_was_already_running(cardprof, card, compile_for_card):
    program = compile_for_card("three_to_one.c", name="bystander")
    card.run(f"systemd-run --unit bystander --uid ordinary {program} 1000000")
    try:
        recording = cardprof.record("--card", card.name, "--all", "--duration", 1)
    finally:
        card.run("systemctl stop bystander")
    assert_three_to_one(recording.by("function", "--process", "bystander"), within=0.08)
    assert len(recording.by("process")) > 1
    totals = recording.by("function", "--process", "bystander", measure="total_share")
    assert totals["_start"] >= 0.99 * (totals["heavy"] + totals["light"])


def test_all_reaches_a_set_user_id_program(cardprof, card, compile_for_card):
    program = compile_for_card("three_to_one.c", name="privileged")
    card.run(f"install -o ordinary -m 4755 {program} /usr/local/bin/privileged")
    command = card.command("/usr/local/bin/privileged 800")
    recording = cardprof.record("--card", card.name, "--all", "--while", "--", *command)
    assert_three_to_one(recording.by("function", "--process", "privileged"), within=0.08)
    assert "sampled nothing" not in recording.notes("report")


def test_doctor_finds_nothing_lacking_in_the_unit(cardprof, card):
    rows = cardprof.json("doctor", "--card", card.name)["rows"]
    statuses = {row["check"]: row["status"] for row in rows}
    del statuses["clocks"]  # Emulation lets the guest's date fall behind.
    assert set(statuses.values()) == {"ok"}, rows
    assert {"privileges", "PMU", "Linux symbols", "attaching", "launching"} <= set(statuses)


def test_an_ordinary_user_is_given_a_fix_that_works(cardprof, guest, installer):
    cardprof.run("card", "add", "bare", guest.spare_address, "--credentials", "keys")
    for path in (cardprof.folder / "keys").iterdir():
        guest.put(path, "/srv/keys")
    guest.run(
        "systemd-run --unit bare --uid ordinary -p Type=notify cardprof-agent --config /dev/null "
        "--listen 0.0.0.0:50052 --credentials /srv/keys --spool /tmp/bare"
    )
    try:
        message = cardprof.fails("record", "--card", "bare", "--", "true", status=125)
        assert "perf_event_paranoid is 3" in message
        fix = re.search("`(.*)`", message)[1]
        assert fix == "sudo sysctl kernel.perf_event_paranoid=2"
        guest.run(fix, user="admin")
        recording = cardprof.record("--card", "bare", "--", "python3", "-c", "pass")
        assert recording.by("module", measure="samples")["python3.11"]
    finally:
        guest.run("sysctl kernel.perf_event_paranoid=3; systemctl stop bare")


def test_a_reload_applies_new_settings_and_survives_bad_ones(cardprof, card, compile_for_card):
    config, unit = "/etc/cardprof/agent.yaml", "cardprof-agent"

    def reload(change, logged):
        def count():
            return card.run(f"journalctl -t {unit}").stdout.count(logged)

        before = count()
        card.run(f"{change} && systemctl reload {unit}")
        wait_for(lambda: count() > before, 60)

    pid = card.run(f"cp {config} /tmp/good && systemctl show -P MainPID {unit}").stdout
    try:
        reload(f"sed -i '/^allow_all/d' {config}", "reloaded")
        reload(f"echo 'colour: red' >>{config}", "unknown setting `colour`")
        assert "allow_all" in cardprof.fails("record", "--card", card.name, "--all", status=125)
        brief = ("-e", "cpu-clock", "--", compile_for_card("short_lives.c"), "threads")
        shares = cardprof.record("--card", card.name, *brief).by()
        assert shares["[unsampled]"] > 0.15 and shares["brief"] < 2 * shares["lasting"]
    finally:
        reload(f"cp /tmp/good {config}", "reloaded")
    assert card.run(f"systemctl show -P MainPID {unit}").stdout == pid


def test_a_compressed_ko_names_a_module_as_the_cards_kallsyms_does(cardprof, guest, tmp_path):
    """perf keeps no kallsyms in its file, so an import has only the module to go by."""

    def fetch(script):
        return subprocess.check_output(guest.command(script))

    options = "--buildid-all --no-buildid-cache --no-bpf-event -c 1000000 -o /tmp/perf.data"
    guest.run(f"perf record {options} dd if=/dev/zero of=/var/tmp/zeros bs=1k count=30000")
    _, size, _, _, _, start = guest.run("grep '^ext4 ' /proc/modules").stdout.split()
    samples = map(
        str.split, guest.run("perf script -i /tmp/perf.data -F ip,sym").stdout.splitlines()
    )
    expected = Counter(n for ip, n in samples if 0 <= int(ip, 16) - int(start, 16) < int(size))
    (tmp_path / "perf.data").write_bytes(fetch("cat /tmp/perf.data"))
    (tmp_path / "modules").mkdir()
    module = fetch("cat $(modinfo --filename ext4)")
    (tmp_path / "modules/ext4.ko.xz").write_bytes(lzma.compress(module, preset=0))
    recording = cardprof.import_("perf.data", "--search-dir", "firmware=modules")
    found = recording.by("function", "--module", "ext4.ko", measure="samples")
    # The rest are in stubs that the loader writes, which neither the file nor kallsyms names.
    named = {name: count for name, count in found.items() if not name.startswith("ext4.ko+")}
    assert named == {name: expected[name] for name in named}
    assert found.total() == expected.total()
    assert len(named) >= 5 and sum(named.values()) >= 0.7 * found.total()


def test_a_daemon_stores_the_whole_card_by_default(cardprof, card, spawn):
    work = "while :; do head -c 2M /usr/bin/python3 | gzip >/dev/null; done"
    card.run(f"systemd-run --unit packing --uid ordinary sh -c '{work}'")
    place = Place(str(cardprof.folder / "store"))
    try:
        daemon = Daemon(cardprof, spawn, store={"url": "store", "window_s": 4}, metrics="off")
        wait_for(lambda: time.sleep(0.5) or len(parts.listed(place)) >= 3, 120)
        daemon.configure(metrics="off")
        daemon.reload()  # It ends the session, which would otherwise outlive this test.
        wait_for(lambda: "finished" in daemon.log.read_text(), 60)
    finally:
        card.run("systemctl stop packing")
    result = queried(cardprof, "store")
    processes = result.by("process", measure="samples")
    assert processes["gzip"] > 30 and len(processes) > 1, processes
    assert result.by("module", "--process", "gzip")["gzip"] > 0.5
    assert result.cards[card.name]["lost"] == 0 and "[unsampled]" not in result.by()
    assert "could not be kept" not in result.notes()
