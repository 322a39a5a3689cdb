"""Threads and processes that end within a period have a row of their own."""

import shutil
from pathlib import Path

import pytest

from support.users import public_folder, unprivileged

UNSAMPLED = "[unsampled]"
CLOCK = ("-e", "cpu-clock")


def assert_is_made_up_for(result):
    shares = result.by()
    assert shares[UNSAMPLED] > 0.5 and 0.15 < shares["lasting"] < 0.28, shares.most_common(5)


def test_short_threads_are_made_up_for(cardprof, compile_c):
    result = cardprof.record(*CLOCK, "--", compile_c("short_lives.c"), "threads")
    assert_is_made_up_for(result)
    row = result.rows("info")[0]
    assert 0.7 < row["samples"] / 997 / (row["count"] / 1e9) < 1.1  # None is counted twice.


@pytest.fixture
def ordinary_user():
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 1:
        pytest.skip("needs a perf_event_paranoid that keeps users from sampling whole CPUs")
    with public_folder() as folder:
        yield unprivileged(folder)


@pytest.mark.slow
@pytest.mark.alone  # A thread that is switched out often does get samples.
def test_an_ordinary_users_missing_time_is_a_row_in_every_view(ordinary_user, compile_c):
    program = shutil.copy(compile_c("short_lives.c"), ordinary_user.folder)
    result = ordinary_user.record(*CLOCK, "--", program, "threads")
    assert_is_made_up_for(result)
    assert "ended before their next sample" in result.rows("why")[0]["reason"]
    workers = result.by("function", "--thread", "worker", measure="samples")
    assert workers[UNSAMPLED] > 0.5 * workers.total()  # How many get a sample varies with the load.
    assert 0.65 < workers.total() / result.by(measure="samples").total() < 0.85
    (row, *_) = result.rows("info")
    assert row["unsampled"] == result.by(measure="samples")[UNSAMPLED]
    last = f"{0.95 * row['duration_ns'] / 1e9}:"  # Only `lasting` runs then.
    assert result.by("function", "--time", last)[UNSAMPLED] < 0.2
    assert UNSAMPLED not in result.by("function", "--event", "wall-time")
    ordinary_user.run("export", result.path, "--format", "folded", "-o", "folded")
    assert UNSAMPLED in (ordinary_user.folder / "folded").read_text()


@pytest.mark.slow
def test_time_in_linux_is_not_unsampled_for_a_user_who_cannot_sample_it(ordinary_user, compile_c):
    source = """
        #include <fcntl.h>
        #include <pthread.h>
        #include <unistd.h>
        #include "spin.h"
        static char zeros[1 << 20];
        static void *run(void *file) {
            while (cpu_ms() < 0.5 && read(*(int *)file, zeros, sizeof zeros)) {}
            return 0;
        }
        int main(void) {
            int file = open("/dev/zero", O_RDONLY);
            pthread_t threads[40];
            for (int round = 0; round < 25; round++) {
                for (int i = 0; i < 40; i++) pthread_create(threads + i, 0, run, &file);
                for (int i = 0; i < 40; i++) pthread_join(threads[i], 0);
            }
            SPIN(200);
        }"""
    program = shutil.copy(compile_c(source, name="in_linux"), ordinary_user.folder)
    assert ordinary_user.record("-e", "cpu-clock:u", "--", program).by()[UNSAMPLED] < 0.35
