"""Recording on the emulated arm64 card."""

import pytest

from support.product import assert_three_to_one

pytest_plugins = ["support.card"]
pytestmark = pytest.mark.card


def test_hardware_cycles_split_three_to_one(cardprof, card, compile_for_card):
    program = compile_for_card("three_to_one.c")
    recording = cardprof.record("--card", card.name, "--", program, 1000)
    assert [(row["card"], row["event"]) for row in recording.rows("info")] == [("arm", "cycles")]
    assert_three_to_one(recording.by())
