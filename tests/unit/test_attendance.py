"""When the daemon takes a session's client for lost."""

from cardprof.daemon.sessions.attendance import Attendance


def seconds_until_lost(attendance):
    return next((n for n in range(1, 1000) if attendance.is_lost_after(1)), None)


def test_a_client_that_never_watches_gets_longer_than_one_that_leaves():
    assert seconds_until_lost(Attendance(patience_s=10, first_call_s=5)) == 15
    attendance = Attendance(patience_s=10, first_call_s=5)
    attendance.add_watcher(lambda: False)
    assert seconds_until_lost(attendance) == 11


def test_a_client_that_returns_in_time_gets_the_whole_patience_again():
    attendance = Attendance(patience_s=10, first_call_s=0)
    for _ in range(3):
        assert not attendance.is_lost_after(9)
        attendance.add_watcher(lambda: False)
        assert not attendance.is_lost_after(1)
    assert seconds_until_lost(attendance) == 10


def test_one_watcher_that_stays_is_enough():
    attendance = Attendance(patience_s=10, first_call_s=0)
    attendance.add_watcher(lambda: False)
    attendance.add_watcher(lambda: True)
    assert seconds_until_lost(attendance) is None
