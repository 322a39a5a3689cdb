"""The cache stays within its limit, and keeps what a result has nowhere else."""

import os
import shutil
import time

import pytest

from cardprof.results import cache as host_cache
from cardprof.results.result import Result
from support import needs
from support.product import Recording


def grow_old(cache, days=2):
    then = time.time() - days * 24 * 3600
    for entry in cache.glob("*/*"):
        os.utime(entry, (then, then))


def trim_to_nothing(cache, days=2):
    grow_old(cache, days)
    host_cache.trim(cache, 0)


@pytest.fixture
def archives(tmp_path):
    source = needs.ROOT / "tests/stored/1-named/result"
    return [shutil.make_archive(tmp_path / name, "zip", source) for name in "abc"]


def test_a_binary_stays_for_as_long_as_a_result_needs_it(cardprof, compile_c, tmp_path):
    result = cardprof.record("--", program := compile_c("three_to_one.c"), 1)
    program.unlink()
    cache = cardprof.home / "cache"
    (older := cache / "binaries/0123/4567").parent.mkdir(parents=True)
    older.write_text("A result without a reference may need it.")

    def has_code(path):
        return "not found" not in Recording(cardprof, path).notes("annotate", "heavy")

    renamed = result.path.rename(tmp_path / "renamed")
    for _ in range(2):
        trim_to_nothing(cache, days=100)
    assert has_code(renamed)
    moved = shutil.copytree(renamed, tmp_path / "moved")  # As to another disk.
    shutil.rmtree(renamed)
    for _ in range(2):
        trim_to_nothing(cache, days=20)
    assert has_code(moved)
    unopened = shutil.copytree(moved, tmp_path / "unopened")
    shutil.rmtree(moved)
    for _ in range(2):
        trim_to_nothing(cache, days=40)
    assert not list(cache.glob("fetched/*")) and not list(cache.glob("references/*"))
    assert older.exists() and not has_code(unopened)


def test_the_configured_limit_drops_what_was_used_longest_ago(cardprof, archives):
    cache = cardprof.home / "cache"
    first, second, third = (Recording(cardprof, path) for path in archives)
    first.rows()
    (oldest,) = cache.glob("archives/*")
    size = sum(path.stat().st_size for path in oldest.rglob("*") if path.is_file())
    second.rows()
    grow_old(cache)
    os.utime(oldest, (0, 0))
    (cardprof.home / "config.yaml").write_text(f"cache_limit_mb: {2.9 * size / 2**20}")
    third.rows()
    assert len(list(cache.glob("archives/*"))) == 2 and not oldest.exists()
    assert first.rows() == third.rows()


def test_an_archive_that_is_open_stays(archives, tmp_path):
    with Result(tmp_path / archives[0], cache := tmp_path / "cache") as result:
        trim_to_nothing(cache)
        assert result.folder.raw(0).exists()
    trim_to_nothing(cache)
    assert not result.folder.raw(0).exists()
