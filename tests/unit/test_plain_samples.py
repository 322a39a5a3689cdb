"""The import's rewriting of samples keeps what they say, whichever fields they have."""

import struct
from contextlib import closing

from hypothesis import given
from hypothesis import strategies as st

from cardprof.common.perf_abi import Attributes, Flag, RecordType, Sample
from cardprof.common.perf_records import RECORD_HEAD, records_in
from cardprof.formats.perf_data.rewriter import Rewriter
from cardprof.proto.raw_pb2 import Event
from support.perf_data import USER, words

RAW, BRANCHES = 1 << 10, 1 << 11
NEEDED = Sample.IDENTIFIER | Sample.IP | Sample.TID | Sample.TIME | Sample.CALLCHAIN
NEEDED |= Sample.REGS_USER | Sample.STACK_USER
OPTIONAL = (Sample.ADDR, Sample.ID, Sample.STREAM_ID, Sample.CPU, Sample.PERIOD, RAW, BRANCHES)
GROUP_WITH_IDS = 4 | 8


def sample(body):
    return RECORD_HEAD.pack(RecordType.SAMPLE, 2, 8 + len(body)) + body


def rewritten(attributes, data, ids=(7,)):
    """Returns the bodies of the plain samples, and the number of damaged records."""
    with closing(Rewriter()) as rewriter:
        for number in ids:
            rewriter.add_event(Event(attributes=bytes(attributes), ids=[number]))
        plain = b"".join(bytes(part.data) for part in rewriter.rewrite(data, 0))
        return [record[8:] for record in records_in(plain)], rewriter.tally.malformed


@given(
    present=st.sets(st.sampled_from(OPTIONAL)),
    addresses=st.lists(st.integers(1, 2**47), max_size=20),
    copied=st.integers(0, 8),
    cut=st.integers(1, 9),
)
def test_only_fields_that_no_table_uses_are_dropped(present, addresses, copied, cut):
    attributes = Attributes(
        sample_type=NEEDED | sum(present), user_registers=0b101, period_or_frequency=99
    )

    def field(flag, data):
        return data if flag in present else b""

    chain, stack = words(1 + len(addresses), USER, *addresses), bytes(range(64))
    body = words(7, 0x1000, 5 << 32 | 4, 123)
    body += b"".join(field(flag, words(7)) for flag in OPTIONAL[:3])
    body += field(Sample.CPU, words(3)) + field(Sample.PERIOD, words(50)) + chain
    body += field(RAW, struct.pack("<I", 12) + bytes(12)) + field(BRANCHES, words(1, 8, 9, 0))
    body += words(2, 11, 12) + words(64) + stack + words(8 * copied)

    cpu, period = 3 if Sample.CPU in present else 2**32 - 1, 50 if Sample.PERIOD in present else 99
    plain = words(7, 0x1000, 5 << 32 | 4, 123, cpu, period) + chain + words(2, 11, 12, 8 * copied)
    if copied:
        plain += stack[: 8 * copied] + words(8 * copied)
    assert rewritten(attributes, sample(body[: -8 * cut]) + sample(body)) == ([plain], 1)


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 9), st.integers(0, 9)), max_size=30))
def test_a_members_periods_are_the_steps_of_its_count_in_each_thread(steps):
    attributes = Attributes(
        sample_type=Sample.IDENTIFIER | Sample.TID | Sample.READ,
        read_format=GROUP_WITH_IDS,
        flags=Flag.INHERIT,
    )
    data, expected, counts = b"", [], {}
    for tid, *increases in steps:
        data += RECORD_HEAD.pack(RecordType.SAMPLE, 2, 64) + words(7, tid << 32, 2)
        for member, increase in zip((7, 8), increases, strict=True):
            counts[tid, member] = counts.get((tid, member), 0) + increase
            data += words(counts[tid, member], member)
            if increase:
                expected.append(words(member, 0, tid << 32, 0, 2**32 - 1, increase))
    assert rewritten(attributes, data, ids=(7, 8)) == (expected, 0)
