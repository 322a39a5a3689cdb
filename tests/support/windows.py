"""Cuts a stored recording into windows, as a daemon cuts a card's stream."""

from collections import Counter
from contextlib import closing

import pyarrow as pa
from pyarrow import parquet

from cardprof.common import chunks
from cardprof.daemon.windows.maker import Maker
from cardprof.daemon.windows.outbox import Outbox
from cardprof.daemon.windows.receiver import WindowReceiver
from cardprof.daemon.windows.terms import WindowTerms
from cardprof.proto.daemon_pb2 import Window
from cardprof.results.folder import FORMAT, CardEntry, Manifest, ResultFolder
from cardprof.results.raw import header_of
from cardprof.store import parts, schema
from cardprof.store.place import Place
from support.product import Recording


def receiver_in(folder, cardprof, window_s, card="card", **labels):
    (folder / "raw").mkdir(parents=True, exist_ok=True)
    result = ResultFolder(folder, Manifest(FORMAT, folder.name, [CardEntry(card)]))
    terms = WindowTerms(window_s, labels)
    return WindowReceiver(Maker(result, 0, terms, cardprof.home / "cache", lambda: None))


def stored(cardprof, recording, store, window_s, **options):
    """Returns the windows, which are put into the store if one is given."""
    folder, raw = cardprof.new_path(), recording / "raw/0.chunks"
    with closing(receiver_in(folder, cardprof, window_s, **options)) as receiver:
        receiver.catch_up()
        receiver.set_clock(header_of(raw).start_ns)
        with raw.open("rb") as file:
            for _, frame in chunks.read_frames(file):
                receiver.store(frame)
        receiver.finish(lambda _: None)
    outbox = Outbox(folder)
    windows = [Window.FromString(outbox.read(name)) for name in outbox.names()]
    for window in windows if store else ():
        parts.put(Place(str(store)), window)
    return windows


def queried(cardprof, store, *flags):
    """Returns the result of a query. Its `cards` are the rows that the query printed."""
    result = Recording(cardprof, cardprof.new_path())
    table = cardprof.json("query", store, "-o", result.path, *flags)
    result.cards = {row["card"]: row for row in table["rows"]}
    return result


def folded(result, *flags):
    path = result.cardprof.new_path()
    result.invoke("export", "--format", "folded", "-o", path, *flags)
    sums = Counter()
    for line in path.read_text().splitlines():
        stack, _, amount = line.rpartition(" ")
        sums[stack] += int(amount)
    return sums


def moved(window, card="card", session="s", number=0, start_ms=0, length_ms=60_000, **changes):
    """Returns a window's copy at another place and time. `changes` are to its table `sessions`."""
    copy = Window(card=card, session=session, number=number, samples=window.samples)
    copy.start_ms, copy.end_ms = start_ms, start_ms + length_ms
    when = {"window_number": number, "window_start_ms": start_ms, "window_end_ms": copy.end_ms}
    created_us = (start_ms - number * length_ms) * 1000
    of_session = when | {"created": created_us, "is_last": False} | changes
    for name, data in window.tables.items():
        table = parquet.read_table(pa.BufferReader(data))
        rows = [row | (of_session if name == "sessions" else when) for row in table.to_pylist()]
        for row in rows if name in ("samples", "stacks") else ():
            row["stack"] = number << 32 | row["stack"] & 0xFFFFFFFF
        copy.tables[name] = schema.as_file(schema.table_of_rows(name, rows))
    return copy
