"""Recording on this machine, through the embedded daemon and agent."""

from support.product import assert_three_to_one


def test_a_known_split_is_measured(cardprof, compile_c):
    result = cardprof.record("--", compile_c("three_to_one.c"))
    assert_three_to_one(result.by(), least=0.9)
    assert "heavy" in result.process.stderr
