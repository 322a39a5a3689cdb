"""Hardware events on the emulated arm64 card, where an instruction takes exactly one cycle."""

import statistics

import pytest

from cardprof.analysis.metrics import definitions
from support.product import assert_three_to_one

pytest_plugins = ["support.card"]
pytestmark = pytest.mark.card


def test_exploration_measures_what_the_card_has_and_explains_the_rest(
    cardprof, card, compile_for_card
):
    """Linux throttles the usual rate there, and its search for a low one blurs a short run."""
    program = compile_for_card("fixed_work.c")
    result = cardprof.record(
        "--card", card.name, "--analysis", "exploration", "-c", 5_000_011, "--", program, 500
    )
    for event in ("cycles", "instructions"):
        assert_three_to_one(result.by("function", "--event", event), within=0.03)
    rows = {row["function"]: row for row in result.rows()}
    for function in ("heavy", "light"):
        assert rows[function]["cpi"] == pytest.approx(1, abs=0.03)
        assert rows[function]["poor"] == []
        for metric in ("l1d_mpki", "llc_mpki", "dtlb_mpki"):
            assert rows[function][metric] is None
            assert "does not offer it" in rows[function]["unavailable"][metric]
    assert "Unavailable: L1D MPKI: cannot sample" in result.process.stderr


def test_ten_multiplexed_counts_agree(cardprof, card, compile_for_card):
    ten = ",".join(f"cycles/name=c{n}/u" for n in range(10))
    program = compile_for_card("fixed_work.c")
    result = cardprof.record(
        "--card", card.name, "-e", "cpu-clock", "--count", ten, "--", program, 300
    )
    rows = [row for row in result.rows("info") if row["mode"] == "counted"]
    counts = [row["count"] for row in rows]
    assert len(counts) == 10
    assert max(counts) <= 1.03 * min(counts)
    assert counts[0] == pytest.approx(1.5e9, rel=0.03)  # A turn of its loops is five instructions.
    assert all(0.5 < row["measured_share"] < 0.9 for row in rows)  # There are seven counters.
    assert "took turns on the counters" in result.process.stderr


def test_multiplexed_samples_are_scaled(cardprof, card, compile_for_card):
    others = ",".join(f"cycles/name=c{n},period=5000000/" for n in range(9))
    program = compile_for_card("fixed_work.c")
    result = cardprof.record("--card", card.name, "-e", others, "--", program, 200)
    (row,) = result.rows("report", "--group-by", "card")
    assert "took turns on the counters" in result.process.stderr
    for n in range(9):
        assert row[f"event:c{n}"] == pytest.approx(1e9, rel=0.1)


def test_an_event_that_always_reads_zero_gives_no_metric(
    cardprof, card, compile_for_card, tmp_path
):
    analysis = tmp_path / "zero.yaml"
    analysis.write_text("events: {a: 'armv8_pmuv3/event=0x11/', b: r3}\nmetrics: {rate: b / a}\n")
    program = compile_for_card("fixed_work.c")
    result = cardprof.record("--card", card.name, "--analysis", analysis, "--", program, 30)
    top = result.rows()[0]
    assert (top["function"], top["rate"]) == ("heavy", None)
    assert top["unavailable"] == {"rate": "r3 always read 0"}


def test_counts_agree_with_perf_stat(cardprof, card, compile_for_card):
    """QEMU's :u counts too much across interrupts, so few samples are taken, and a run that the
    network has disturbed is repeated.
    """
    program = compile_for_card("fixed_work.c")
    stat = card.run(f"perf stat -x, -e instructions:u {program} 150").stderr
    expected = int(stat.split(",")[0])
    options = ("-e", "cpu-clock", "-F", 1, "--count", "instructions:u", "--no-inject")
    for _ in range(3):
        result = cardprof.record("--card", card.name, *options, "--", program, 150)
        (row,) = result.rows("info", "--event", "instructions:u")
        if row["count"] < 1.03 * expected:
            break
    assert row["count"] == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-e", "{" + ",".join(f"cycles/name=c{n}/" for n in range(9)) + "}"], "only its first 7"),
        (["-e", "cache-misses"], "cannot sample cache-misses: its PMU does not offer it"),
    ],
)
def test_a_refusal_comes_before_the_program(cardprof, card, flags, words):
    message = cardprof.fails(
        "record", "--card", card.name, *flags, "--", "touch", "/tmp/ran", status=125
    )
    assert words in message
    card.run("test ! -e /tmp/ran")


def test_the_list_has_only_what_opens(cardprof, card):
    table = cardprof.json("events", "--card", card.name)
    sampled = {row["event"] for row in table["rows"] if row["can_sample"]}
    assert {"cycles", "instructions", "armv8_pmuv3/cpu_cycles/"} <= sampled
    assert not {"cache-misses", "L1-dcache-load-misses"} & sampled


def test_an_uncore_event_is_counted_for_the_whole_card(cardprof, card):
    """The card has no such PMU, so the agent is shown two units that are really cpu-clock."""
    devices = "/sys/bus/event_source/devices"
    card.run(
        "for n in 0 1; do mkdir -p /run/pmus/uncore_imc_$n/events && cd /run/pmus/uncore_imc_$n && "
        "echo 1 >type && echo $n >cpumask && echo config=0 >events/reads && "
        "echo 1e-6 >events/reads.scale && echo MiB >events/reads.unit; done && "
        f"mount --bind /run/pmus {devices}"
    )
    try:
        result = cardprof.record("--card", card.name, "-e", "uncore_imc/reads/", "--", "sleep", 1)
    finally:
        card.run(f"umount {devices}")
    assert "counted, for the whole card" in result.process.stderr
    rows = result.rows("timeline", "--track", "counters")
    assert {(row["name"], row["unit"]) for row in rows} == {("uncore_imc/reads/", "MiB")}
    assert len(rows) >= 5
    # Each unit gives 100 in the tenth of a second between two readings.
    assert statistics.median(row["value"] for row in rows) == pytest.approx(200, rel=0.1)


def test_arms_tables_have_the_shipped_events(card):
    """perf carries Arm's JSON tables. These are a Neoverse N1's."""
    listed = card.run("PERF_CPUID=0x00000000410fd0c0 perf list --raw-dump pmu").stdout.split()
    inputs = definitions.load("exploration").inputs
    shipped = {s.text for wanted in inputs for s in wanted.spellings if s.vendor == "arm"}
    assert len(shipped) == 6
    assert shipped <= set(listed)


def test_the_whole_cards_busy_time_leaves_out_idling(cardprof, card, compile_for_card):
    program = compile_for_card("three_to_one.c")
    command = card.command(f"{program} 400; sleep 1; true")
    result = cardprof.record("--card", card.name, "--all", "--while", "--", *command)
    rows = result.rows("timeline", "--view", "threads")
    by_name = {row["thread"]: row for row in rows}
    # The guest's clock has a speed of its own, so only a ratio is known.
    ratio = by_name["three_to_one"]["busy_ns"] / by_name["sleep"]["blocked_ns"]
    assert ratio == pytest.approx(0.4, abs=0.1)
    assert 0 not in (row["tid"] for row in rows)
