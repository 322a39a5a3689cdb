"""The time of short threads is in a store even if its count is read only in a later window."""

from cardprof.daemon.windows.unsampled import Balance, Ended, rows
from cardprof.results.index.summary import EventSummary, Thread

MS = 10**6
EVENT = EventSummary("cpu-clock", is_time=True, frequency_hz=1000)


def test_threads_account_for_late_counts_but_for_no_more_than_their_lives():
    balance = Balance()
    ended = [Ended(Thread(1, tid, "app", "worker"), 400 * MS, MS // 2) for tid in range(1000)]
    windows = ((200 * MS, ended), (250 * MS, []), (300 * MS, []))
    counts = [
        len(list(rows(EVENT, counted, 0, balance, new, number * 500 * MS)))
        for number, (counted, new) in enumerate(windows, 1)
    ]
    assert counts[:2] == [200, 250] and 49 <= counts[2] <= 50
