"""Reading analysis files, and working out their formulas."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.analysis.metrics import definitions
from cardprof.analysis.metrics.formula import Formula
from cardprof.common.errors import CardprofError
from support.analyses import FAULTS


def test_every_shipped_formula_gives_the_known_answer():
    counts = {
        "cycles": 8_000_000,
        "instructions": 5_000_000,
        "l1d_misses": 110_000,
        "llc_misses": 35_000,
        "dtlb_misses": 1_500,
        "branch_misses": 65_000,
        "frontend_stalls": 1_200_000,
        "backend_stalls": 4_400_000,
    }
    metrics = definitions.load("exploration").metrics
    assert {metric.name: Formula(metric.formula).value(counts) for metric in metrics} == {
        "cpi": 1.6,
        "l1d_mpki": 22,
        "llc_mpki": 7,
        "dtlb_mpki": 0.3,
        "branch_mpki": 13,
        "frontend_stalled": 0.15,
        "backend_stalled": 0.55,
    }


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("metrics:", "metrcs:", 9, "did you mean metrics"),
        ("time / faults", "time / fualts", 11, "did you mean faults"),
        ("time / faults", "time / all-faults", 11, "write - in a name as _"),
        ("time / faults", "time / (faults", 11, "cannot read the formula"),
        ("time / faults", "exit(time)", 11, "cannot hold 'exit(time)'"),
        ("time / faults", "time ** faults", 11, "cannot hold"),
        ("time / faults", "time.real", 11, "cannot hold"),
        ("time / faults", "time" + " + 1" * 60, 11, "nested deeper"),
        ("time / faults", "(" * 240 + "time" + ")" * 240, 11, "cannot read"),
        ("time / faults", "(" * 9999, 11, "longer than the limit"),
        ("poor_above: 10", "poor_above: 1,5", 16, "takes a number"),
        ("min_samples: 100000", "min_samples: 0", 12, "whole number"),
        ("unit: share", "unit: furlong", 21, "number or share"),
        ("large: major-faults", "large: cpu/event=1", 5, "cannot read the event list"),
        ("large: major-faults", "large: {inte: x}", 5, "did you mean intel"),
        ("large: major-faults", "large: 12", 5, "expected text or a list, got a whole number"),
        ("large: major-faults", "large: a,b", 5, "expected one event"),
        ("formula: time / faults", "description: none", 10, "needs `formula`"),
        ("  majors:", "  share:", 17, "every report has a column share"),
        ("all_faults: minor", "time: minor", 8, "in events too"),
        ("  large:", "\tlarge:", 5, "indent with spaces"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_names_its_file_and_line(tmp_path, old, new, line, words):
    (path := tmp_path / "mine.yaml").write_text(FAULTS.replace(old, new))
    with pytest.raises(CardprofError) as caught:
        definitions.load(str(path))
    assert str(caught.value).startswith(f"{path}:{line}: ")
    assert words in str(caught.value)


def test_a_file_as_people_type_it_reads_the_same(tmp_path):
    typed = (
        FAULTS.replace("metrics:", "Metrics:  ")
        .replace("poor_above: 10", "Poor-Above: '10'")
        .replace("time / faults", "Time/FAULTS")
        .replace("unit: share", "unit: Share")
    )
    (tmp_path / "clean.yaml").write_text(FAULTS.replace("time / faults", "time/faults"))
    (tmp_path / "typed.yaml").write_text(typed, encoding="utf-8-sig", newline="\r\n")
    clean, other = (definitions.load(str(tmp_path / f"{name}.yaml")) for name in ("clean", "typed"))
    assert other == clean


@given(st.text("ab1.e+-*/(), minax_", max_size=25) | st.text(max_size=10))
def test_any_formula_is_worked_out_or_refused(source):
    try:
        formula = Formula(source)
    except CardprofError as error:
        assert "formula" in str(error)
    else:
        assert isinstance(formula.value(dict.fromkeys(formula.names, 2.0)), float | None)


def _joined(parts):
    (left, x), sign, (right, y) = parts
    if sign in ("min", "max"):
        return f"{sign}({left}, {right})", sorted([x, y])[sign == "max"]
    return f"({left} {sign} {right})", {"+": x + y, "-": x - y, "*": x * y}[sign]


@given(
    st.recursive(
        st.sampled_from([("a", 3), ("b", 7), ("2", 2), ("-a", -3)]),
        lambda part: st.tuples(part, st.sampled_from(["+", "-", "*", "min", "max"]), part).map(
            _joined
        ),
        max_leaves=10,
    )
)
def test_arithmetic_is_right(known):
    assert Formula(known[0]).value({"a": 3, "b": 7}) == known[1]


def test_dividing_by_zero_gives_no_value():
    assert Formula("a / (b - b)").value({"a": 1.0, "b": 2.0}) is None
