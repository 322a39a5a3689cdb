"""The readers of `sweep`, its comparison of outputs, and its ranking."""

import itertools
import random
import statistics
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.agent.trials import comparison, spirv
from cardprof.analysis.trials import trials
from cardprof.common import saved_launch
from cardprof.common.errors import CardprofError, UsageError
from cardprof.common.trials import medians, reports
from cardprof.common.trials.value_types import ValueType
from cardprof.proto.trials_pb2 import Outcome, Report, Source, Sweep, Trial
from cardprof.results.sweep import SweepState
from cardprof.vendors.amd import code as amd
from cardprof.vendors.intel import code as intel
from cardprof.workbench import formulas, settings
from cardprof.workbench.inputs import Inputs
from cardprof.workbench.space import Space

NAMES = {"N": 100, "x": 3, "block_size_x": 16, "Nx2": 7}
PIECES = st.sampled_from([*NAMES, *"0123456789x+-*/%()<>=!.:,[] ", "float", "e", "&&", "random"])
TYPED = st.lists(PIECES, max_size=12).map("".join)
SUMS = st.recursive(
    st.integers(1, 99).map(str) | st.sampled_from(list(NAMES)),
    lambda inner: st.tuples(inner, st.sampled_from("+*/%"), inner).map(lambda t: f"({''.join(t)})"),
    max_leaves=8,
)


def sizes(text):
    return [each.value(NAMES.get) for each in formulas.dimensions(text, NAMES)]


@pytest.mark.parametrize(
    "text, values",
    [
        ("8x8", [8, 8]),
        (" 8 X 08 ", [8, 8]),
        ("NxN/3", [100, 33]),
        ("block_size_xxx", [16, 3]),
        ("Nx2", [7]),
        ("(N+15)/16*16x1x2", [112, 1, 2]),
        ("1<<10", [1024]),
        ("1e3", [1000]),
        ("0x10", [0, 10]),
        ("-7/2 x -7%2", [-3, -1]),
    ],
)
def test_sizes_are_read_as_typed(text, values):
    assert sizes(text) == values


@given(SUMS)
def test_formulas_agree_with_python(text):
    with suppress(ZeroDivisionError):
        expected = eval(text.replace("/", "//"), dict(NAMES))
        assert formulas.formula(text, NAMES).value(NAMES.get) == expected


@given(TYPED, TYPED, TYPED)
def test_any_flags_give_trials_or_one_message(tmp_path_factory, argument, size, define):
    given = settings.Settings(
        kernels=("k",), arguments=(f"x={argument}",), global_sizes=(size,), defines=(f"N={define}",)
    )
    with suppress(CardprofError):
        made = Space(given, Trial(), {}).trials([Source()], Inputs(tmp_path_factory.getbasetemp()))
        assert [trial.number for trial in made] == list(range(1, len(made) + 1))
        assert all(trial.fault or 0 not in trial.global_size for trial in made)


def written(folder, argument):
    """Returns the one trial of this argument, once its buffer has been written."""
    given = settings.Settings(kernels=("k",), arguments=(f"x={argument}",), global_sizes=("1",))
    (trial,) = Space(given, Trial(), {}).trials([Source()], inputs := Inputs(folder))
    inputs.write()
    return trial


EXTREMES = st.sampled_from(["0", "-1", "0.5", "1<<64", "-1e308", "1e308", "1e999", "1e999-1e999"])


@pytest.mark.filterwarnings("error")
@given(
    st.sampled_from(["half", "double", "uchar", "long", "ulong"]),
    st.sampled_from(["{}", "range:{}:{}", "random:{}:{}"]),
    st.tuples(EXTREMES | st.just("1" + "<<64" * 17), EXTREMES),
)
def test_any_numbers_fill_a_buffer_or_fail_its_trial(tmp_path_factory, kind, fill, numbers):
    trial = written(folder := tmp_path_factory.getbasetemp(), f"{kind}[4]:{fill.format(*numbers)}")
    assert trial.fault or (folder / trial.arguments[0].buffer.file).stat().st_size >= 4


@pytest.mark.parametrize(
    "argument, dtype, values",
    [
        ("uchar[3]:range:254", "u1", [254, 255, 0]),
        ("int[3]:range:1:-2", "i4", [1, -1, -3]),
        ("ulong[2]:range:1<<63:3", "u8", [2**63, 2**63 + 3]),
        ("float[3]:range:-1:0.5", "f4", [-1, -0.5, 0]),
    ],
)
def test_a_range_counts_as_c_would(tmp_path, argument, dtype, values):
    name = written(tmp_path, argument).arguments[0].buffer.file
    assert np.fromfile(tmp_path / name, dtype).tolist() == values


def test_any_header_of_a_npy_file_gives_a_buffer_or_one_message(tmp_path):
    np.save(path := tmp_path / "x.npy", np.arange(6.0))
    whole, refusals = path.read_bytes(), 0
    for at, letter in itertools.product(range(10, 70), b"({'9,"):
        path.write_bytes(whole[:at] + bytes([letter]) + whole[at + 1 :])
        try:
            written(tmp_path, path)
        except CardprofError:
            refusals += 1
    assert refusals > 200


@pytest.mark.parametrize(
    "line", ["local: !!int", "local: !!timestamp 8", 'files: "\\0.cl"', 'kernels: "\\udcff"']
)
def test_odd_yaml_is_one_message(tmp_path, line):
    (path := tmp_path / "sweep.yaml").write_text(line)
    with pytest.raises(CardprofError):
        settings.read(path)


def test_a_formula_that_is_too_deep_is_one_message():
    with pytest.raises(UsageError):
        formulas.formula("-" * 390 + "1", NAMES).value(NAMES.get)


@pytest.mark.parametrize(
    "text", ["__import__('os')", "N**9**9", "(" * 300 + "1" + ")" * 300, "N(1)"]
)
def test_a_formula_is_only_arithmetic(text):
    with pytest.raises(UsageError):
        formulas.formula(text, NAMES)


def test_yaml_keeps_the_case_of_names_and_the_spelling_of_values(tmp_path):
    (path := tmp_path / "s.yaml").write_text(
        "Files: k.cl\r\nKERNELS: [a, b]\r\n\r\nargs: {N: 010, n: [1:2, 3], v: 'half:v.npy'}\r\n"
        "defines:\r\n  FAST: on, off\r\nglobal: 0x10\r\nbudget: 2.5\r\n"
    )
    read = settings.read(path)
    assert read.arguments == ("N=010", "n=1:2,3", f"v=half:{tmp_path}/v.npy")
    assert (read.defines, read.global_sizes) == (("FAST=on, off",), ("0x10",))
    assert (read.files, read.budget_s) == ((tmp_path / "k.cl",), 2.5)
    path.write_text("files: k.cl\ngloball: 4\n")
    with pytest.raises(CardprofError, match=r"s\.yaml:2: .*did you mean global\?"):
        settings.read(path)


@pytest.mark.parametrize("element, dtype", [("half", "f2"), ("float", "f4"), ("double", "f8")])
def test_floats_are_compared_as_numpy_does(element, dtype):
    generator = np.random.default_rng(1)
    wanted = generator.normal(size=999).astype(dtype)
    wanted[:4] = np.nan, np.inf, 6e4, 1e-6
    got = (wanted * generator.normal(1, 0.03, 999)).astype(dtype)
    got[10:12] = np.nan, np.inf
    typical = float(np.median(abs(wanted[2:].astype(float))))
    is_near = np.isclose(got.astype(float), wanted.astype(float), 0.01, 0.01 * typical, True)
    contents = (bytearray(each.tobytes()) for each in (got, wanted))
    said = comparison.difference("a", *contents, ValueType(element), 0.01)
    assert said.startswith(f"{999 - is_near.sum()} of the 999 values in a differ")
    assert f"a[{is_near.argmin()}]" in said


def test_the_padding_of_a_vector_of_three_is_not_compared():
    one, other = (bytearray(np.array([1, 2, 3, pad], "i4").tobytes()) for pad in (0, 9))
    assert not comparison.difference("a", one, other, ValueType.named("int3"), None)
    assert comparison.difference("a", one, other, ValueType.named("int4"), None)


@pytest.mark.parametrize("count", [7, 20, 200])
def test_a_medians_interval_holds_the_true_one_19_times_in_20(count):
    generator = random.Random(count)
    runs = [[generator.lognormvariate(0, 1) for _ in range(count)] for _ in range(1000)]
    held = [times.low_ns <= 1 <= times.high_ns for times in map(medians.summary, runs)]
    assert 0.94 <= statistics.mean(held) < 0.995


def test_near_trials_are_tied_and_a_wrong_one_never_wins():
    state = SweepState(Sweep(trial_count=5, precision=0.02))
    for number, (status, times) in enumerate(
        [
            (Outcome.OK, range(200, 207)),
            (Outcome.WRONG, range(10, 17)),
            (Outcome.OK, [100] * 7),
            (Outcome.OK, [101] * 7),
            (Outcome.OK, range(95, 130, 5)),
        ],
        1,
    ):
        outcome = Outcome(trial=Trial(number=number), status=status, is_settled=True)
        outcome.times.CopyFrom(medians.summary(times))
        state.add(reports.from_line(reports.as_line(Report(outcome=outcome))))
    ranked = [(row["trial"], row["verdict"], row["is_best"]) for row in trials(state).rows]
    assert ranked == [
        (3, "tied", True),
        (4, "tied", False),
        (5, "tied", False),
        (1, "ok", False),
        (2, "wrong", False),
    ]


WORDS = st.lists(st.integers(0, 60) | st.integers(1 << 16, 5 << 16), max_size=60).map(
    lambda words: np.array(words, "<u4").tobytes()
)


@given(WORDS)
def test_any_bytes_give_only_parts_that_lie_within_them(data):
    for part in saved_launch.parts(lambda size, at: data[at : at + size], len(data)):
        assert part.start + part.size <= len(data)
    assert reports.from_line(data) in (None, Report())


@given(
    st.lists(st.tuples(st.sampled_from([5, 15, 21, 23, 32, 54, 55]), st.lists(st.integers(0, 4))))
)
def test_any_spirv_gives_no_more_parameters_than_it_declares(instructions):
    words = [word for kind, rest in instructions for word in (kind | len(rest) + 1 << 16, *rest)]
    module = np.array([0x07230203, 0, 0, 0, 0, *words], "<u4").tobytes()
    assert len(spirv.parameters(module, "")) <= sum(kind == 55 for kind, _ in instructions)


@given(st.lists(st.tuples(st.integers(0, 80), st.sampled_from(["s_branch 1", "(f0) goto L8", ""]))))
def test_any_listing_gives_only_instructions_of_the_code(lines):
    code = bytes(range(64))
    of_amd = "".join(f"\t{text}  // {at:012X}: BF820001\n" for at, text in lines)
    of_intel = "".join(f"/* [{at:04X}]  */ {text}\n" for at, text in lines)
    for each in (*amd.parse(of_amd, code, 8), *intel.parse(of_intel, code)):
        assert each.code and each.code == code[each.address : each.end]
