"""perf's spelling, and what it comes to on PMUs that this machine need not have."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.agent.perf.event_names import GENERIC, Names
from cardprof.agent.perf.libpfm import Libpfm
from cardprof.analysis.metrics import definitions
from cardprof.common import event_spelling
from cardprof.common.errors import CardprofError
from cardprof.common.event_spelling import Spelled, parse
from support import needs

# As an Alder Lake has them, with AMD's split event field added to show that it works.
SYSFS = {
    "cpu_core/type": "4",
    "cpu_core/cpus": "0-3",
    "cpu_core/format/event": "config:0-7,32-35",
    "cpu_core/format/umask": "config:8-15",
    "cpu_core/format/edge": "config:18",
    "cpu_core/format/ldlat": "config1:0-15",
    "cpu_core/events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
    "cpu_atom/type": "8",
    "cpu_atom/cpus": "4-5,7",
    **{
        f"uncore_imc_{n}/{name}": text
        for n in (0, 1)
        for name, text in {
            "type": f"2{n}",
            "cpumask": "0",
            "format/event": "config:0-7",
            "format/umask": "config:8-15",
            "events/cas_count_read": "event=0x04,umask=0x03",
            "events/cas_count_read.scale": "6.103515625e-5",
            "events/cas_count_read.unit": "MiB",
        }.items()
    },
}


@pytest.fixture
def encode(tmp_path):
    for name, text in SYSFS.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    names = Names(tmp_path)
    return lambda text: names.encode((event := parse(text)[0][0]).name, event.terms)


def test_lists_groups_terms_and_modifiers():
    assert parse(" { a:p, cpu/event=0x3c, edge/k }:u , sched:sched_switch,b/name='x'/:pp") == [
        [Spelled("a", {}, "pu"), Spelled("cpu", {"event": "0x3c", "edge": None}, "ku")],
        [Spelled("sched:sched_switch")],
        [Spelled("b", {"name": "x"}, "pp")],
    ]


@given(st.text("ab:u/{},= '\n0x", max_size=30) | st.text(max_size=20))
def test_any_text_is_read_or_refused(text):
    try:
        groups = parse(text)
    except CardprofError as error:
        assert "\n" not in str(error)
    else:
        assert groups and all(event.name in text for group in groups for event in group)


_EVENTS = st.builds(
    Spelled,
    st.sampled_from(["cycles", "r1c2", "a.b", "sys:call"]),
    st.dictionaries(st.sampled_from(["x", "y"]), st.none() | st.sampled_from(["1", "0xf"])),
    st.text("ukp", max_size=3),
)


@given(st.lists(st.lists(_EVENTS, min_size=1, max_size=3), min_size=1, max_size=3))
def test_what_is_written_is_read_back(groups):
    def written(event):
        terms = ",".join(f"{k}={v}" if v else k for k, v in event.terms.items())
        return (
            f"{event.name}/{terms}/{event.modifiers}"
            if terms
            else f"{event.name}:{event.modifiers}".rstrip(":")
        )

    assert parse(",".join("{" + ",".join(map(written, group)) + "}" for group in groups)) == groups


def test_an_overlong_list_is_refused():
    with pytest.raises(CardprofError, match="limit"):
        parse("a," * event_spelling.MAX_CHARACTERS)


def test_a_hybrid_cpu_gets_an_event_for_each_type_of_core(encode):
    assert [(e.name, e.type, e.config, e.cpus) for e in encode("Instructions")] == [
        ("cpu_core/instructions/", 0, 4 << 32 | 1, (0, 1, 2, 3)),
        ("cpu_atom/instructions/", 0, 8 << 32 | 1, (4, 5, 7)),
    ]
    assert [(e.type, e.config) for e in encode("r1c2")] == [(4, 0x1C2), (8, 0x1C2)]
    assert encode("cpu_atom/instructions/") == encode("instructions")[1:]
    assert [e.cpus for e in encode("page-faults")] == [None]


def test_terms_land_in_their_bits(encode):
    (event,) = encode("cpu_core/event=0x1c2,umask=3,edge/")
    assert event.config == 0x1_0004_03C2
    (event,) = encode("mem-loads/ldlat=30/")
    assert (event.config, event.config1) == (0x1CD, 30)


def test_an_uncore_name_stands_for_all_its_units(encode):
    events = encode("uncore_imc/cas_count_read/")
    assert [(e.type, e.config, e.cpus, e.is_uncore) for e in events] == [
        (20, 0x304, (0,), True),
        (21, 0x304, (0,), True),
    ]
    assert {(e.name, e.unit, e.scale) for e in events} == {
        ("uncore_imc/cas_count_read/", "MiB", 64 / 2**20)
    }


@pytest.mark.parametrize(
    ("text", "words"),
    [("cpu_core/umsak=1/", "try umask"), ("cpu_core/umask=256/", "0xff"), ("cpu_core", "is a PMU")],
)
def test_a_wrong_term_is_explained(encode, text, words):
    with pytest.raises(CardprofError, match=words):
        encode(text)


@pytest.mark.parametrize(
    "name", ["L1-dcache-load-misses", "LLC-stores", "dTLB-loads", "ref-cycles"]
)
def test_generic_events_are_encoded_as_perf_does(name):
    command = [needs.tool("perf"), "stat", "-vv", "-e", name, "true"]
    dump = subprocess.run(command, capture_output=True, text=True).stderr
    lines = dump.partition("perf_event_attr:")[2].partition("-----")[0].splitlines()
    fields = {words[0]: words[1] for line in lines if len(words := line.split()) > 1}
    ours = GENERIC[name.lower()]
    assert int(fields.get("type", "0")) == ours.type
    assert int(fields.get("config", "0"), 0) % (1 << 32) == ours.config


def codes_on(model, names):
    """libpfm4 settles on a model as it loads, so each needs a process."""
    needs.machine("x86_64")
    if not Libpfm().is_installed:
        needs.missing("libpfm4")
    script = (
        "import json, sys; from cardprof.agent.perf.libpfm import Libpfm; libpfm = Libpfm(); "
        "print(json.dumps({n: e.config for n in sys.argv[1:] if (e := libpfm.encode(n))}))"
    )
    environment = os.environ | {"LIBPFM_FORCE_PMU": model}
    return json.loads(
        subprocess.check_output([sys.executable, "-c", script, *names], env=environment)
    )


MODELS = {
    "intel": ["hsw", "bdw", "skl", "skx", "clx", "icl", "icx", "spr"],
    "amd": ["amd64_fam17h_zen2", "amd64_fam19h_zen3", "amd64_fam19h_zen4"],
}


@pytest.mark.parametrize("vendor", MODELS)
def test_the_vendors_tables_have_the_shipped_events(vendor):
    spellings = {
        wanted.name: [s.text for s in wanted.spellings if s.vendor == vendor]
        for wanted in definitions.load("exploration").inputs
    }
    names = {name for listed in spellings.values() for name in listed}
    known = [codes_on(model, names) for model in MODELS[vendor]]
    assert names and set().union(*known) == names
    for wanted in ("llc_misses", "branch_misses") if vendor == "amd" else spellings:
        assert not spellings[wanted] or all(codes.keys() & spellings[wanted] for codes in known)


def test_a_vendors_name_gets_its_models_code():
    name = "dtlb_load_misses.walk_completed"
    assert [codes_on(model, [name])[name] for model in ("skx", "spr")] == [0x0E08, 0x0E12]


def test_every_shipped_event_falls_back_on_a_generic_one():
    inputs = definitions.load("exploration").inputs
    assert len(inputs) == 8
    assert all(wanted.spellings[-1].text.lower() in GENERIC for wanted in inputs)
