"""Configuration files, as people type them."""

import subprocess

import pytest

from cardprof.agent.settings import Settings as AgentSettings
from cardprof.common.errors import CardprofError
from cardprof.host.home import Home
from cardprof.host.search_settings import SearchDir
from cardprof.host.settings import Settings


@pytest.fixture
def read(tmp_path):
    (tmp_path / "libs").mkdir()

    def read(content, encoding="utf-8"):
        (tmp_path / "config.yaml").write_bytes(content.encode(encoding))
        return Settings.read(Home(*[tmp_path] * 4))

    return read


@pytest.mark.parametrize(
    "content",
    [
        "search_dirs:\n  - runtime=libs\n",
        "search_dirs: runtime = ./libs/",
        "# Symbols\r\n\r\nSearch-Dirs:\r\n- Runtime=libs   \r\nlisten:\r\n",
        "search_dirs:\n  - {kind: runtime, path: libs}",
        "---\nsearch_dirs:\n  runtime: [libs]",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_ways_to_say_the_same(read, tmp_path, content, encoding):
    assert read(content, encoding).search.dirs == (SearchDir(str(tmp_path / "libs"), "runtime"),)


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("\nserch_dirs: []", 2, "unknown setting `serch_dirs`; choose from search_dirs"),
        ("search_dirs:\n  - libs\n  - nowhere", 3, "nowhere does not exist"),
        ("search_dirs:\n  - runtim=libs", 2, "not a kind of search directory"),
        ("search_dirs:\n\t- libs", 2, "indent with spaces"),
        ("search_dirs: [libs", 1, "expected"),
        ("search_dirs: [libs]\nsearch_dirs: []", 2, "repeats"),
        ("retention:\n  max_age_days: soon", 2, "max_age_days"),
        ("retention:\n  max_age: 1", 2, "choose from max_age_days"),
        ("listen: nowhere", 1, "HOST:PORT"),
        ("firmware:\n  - {file: a, start: 16}", 2, "`end` or `size`"),
        ("firmware:\n  - {file: a, start: high, size: 1}", 2, "not an address"),
        ("a: &x [1]\nb: *x", 2, "aliases"),
        ("a: " + "[" * 5000, 1, "nested deeper"),
        ("listen: a:1\nmax_sessions:\xa04\nretention:", 2, "no-break space"),
        ("retention:\n\xa0\xa0max_age_days: 1", 2, "no-break space"),
        ("```yaml\nmax_sessions: 4\n```", 1, "remove any lines of ```"),
        ("just words", 1, "name: value"),
    ],
)
def test_a_mistake_is_placed_and_explained(read, content, line, cause):
    with pytest.raises(CardprofError) as caught:
        read(content)
    assert f"config.yaml:{line}: " in str(caught.value)
    assert cause in str(caught.value)


def test_a_mistake_stops_record_before_the_program_runs(cardprof, tmp_path):
    (cardprof.home / "config.yaml").write_text("search_dirs: 3")
    assert "config.yaml:1" in cardprof.fails("record", "--", "touch", "ran", status=125)
    assert not (tmp_path / "ran").exists()


def test_the_agent_reads_numbers_and_truths_in_quotes(tmp_path):
    (path := tmp_path / "agent.yaml").write_text("max_sessions: '3'\nallow_all: \"False\"")
    settings = AgentSettings.read(path)
    assert (settings.max_sessions, settings.allow_all) == (3, False)


def test_run_as_closes_attaching_unless_that_is_allowed(tmp_path):
    (path := tmp_path / "agent.yaml").write_text("run_as: nobody\nallow_all: true\nspool: here")
    settings = AgentSettings.read(path)
    assert (settings.allow_attach, settings.allow_all, settings.spool) == (
        False,
        True,
        str(tmp_path / "here"),
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no credentials"),
        ("credentials: nowhere", "cannot read the credentials"),
        ("max_sessions: many", "agent.yaml:1"),
        ("lisen: a", "choose from listen"),
    ],
)
def test_the_agent_explains_its_own(cardprof, content, cause):
    (cardprof.home / "agent.yaml").write_text(content)
    done = subprocess.run(
        [cardprof.bin / "cardprof-agent"], env=cardprof.env, capture_output=True, text=True
    )
    (message,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert cause in message
