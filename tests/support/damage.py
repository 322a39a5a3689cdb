"""Seeded damage to files that were sound."""

import random
from contextlib import suppress

_TELLING_WORDS = (0, 1, 8, 0x7F, 0xFF, 0xFFFF, 2**31, 2**32 - 1, 2**63, 2**64 - 1)


def damaged(data, seed, spots=()):
    """Cuts it short, or overwrites a few places. Most lie in the (start, size) spots."""
    chance, data = random.Random(seed), bytearray(data)
    if chance.random() < 0.15:
        return bytes(data[: chance.randrange(len(data))])
    for _ in range(chance.choice((1, 2, 8, 40))):
        start, size = chance.choice(spots) if spots and chance.random() < 0.7 else (0, len(data))
        width = chance.choice((1, 2, 4, 8))
        at = (start + chance.randrange(max(size, 1))) // width * width
        word = chance.choice(_TELLING_WORDS) if chance.random() < 0.5 else chance.getrandbits(64)
        data[at : at + width] = word.to_bytes(8, "little")[:width]
    return bytes(data)


def with_damaged_values(file, seed):
    """Returns a Parquet file that is sound, but has odd values, types or columns."""
    import pyarrow as pa
    from pyarrow import parquet

    chance, table = random.Random(seed), parquet.read_table(pa.BufferReader(file))
    place = chance.randrange(table.num_columns)
    field, values = table.field(place), table.column(place).to_pylist()
    odd = [None, 0, -1, 2**32, 2**63 - 1, -(2**63), float("nan"), "", "[[", "7", "[{}]", "\0"]
    odd += [b"", b"\xff", b"\x08\x7f", [], [None], [1], True, [("a", None)]]
    way = chance.choice(("value", "value", "value", "all", "all", "type", "column", "rows"))
    if way == "column":
        table = table.remove_column(place)
    elif way == "rows":
        table = chance.choice((table[:0], table[1:], pa.concat_tables([table, table])))
    while way in ("value", "all", "type"):
        value, at = chance.choice(odd), chance.randrange(len(values))
        if value == [None] and pa.types.is_map(field.type):  # pyarrow would abort.
            continue
        changed = [old if way == "value" and n != at else value for n, old in enumerate(values)]
        with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
            column = pa.array(changed, None if way == "type" else field.type)
            table, way = table.set_column(place, field.name, column), "done"
    parquet.write_table(table, written := pa.BufferOutputStream())
    return bytes(written.getvalue())
