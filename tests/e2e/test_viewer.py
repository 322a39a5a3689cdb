"""The viewer's server: who gets an answer, and that the answers are the command line's."""

import json
import re
import socket
import subprocess
from collections import Counter

import psutil
import pytest

from support import needs
from support.product import Cardprof, wait_for
from support.viewer import viewing


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    cardprof = Cardprof(folder := tmp_path_factory.mktemp("viewer"))
    flags = ("-O1", "-g", "-fno-omit-frame-pointer", "-o", folder / "program")
    subprocess.run([needs.tool("cc"), *flags, needs.PROGRAMS / "three_to_one.c"], check=True)
    return cardprof.record("-e", "cpu-clock", "--", "./program")


@pytest.fixture(scope="module")
def viewer(result):
    with viewing(result.cardprof, result.path, "--no-browser") as viewer:
        yield viewer


def test_it_listens_only_on_loopback(viewer):
    listening = [c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN]
    assert [address.ip for address in listening if address.port == viewer.parts.port] == [
        "127.0.0.1"
    ]


def test_it_needs_the_token_its_own_host_name_and_its_own_origin(viewer):
    assert viewer.request("").status == 200
    assert viewer.request("api/about", "{}", Origin=f"http://{viewer.parts.netloc}").status == 200
    assert viewer.request("api/about", "{}", Host="localhost:8000").status == 200  # Through SSH.
    for path in ("/", "/api/about", f"/{'0' * 32}/api/about", "/%C3%A9/", viewer.parts.path[:-2]):
        assert viewer.request(path, "{}").status == 403
    for host in ("example.test", "127.0.0.1.example.test", ""):
        assert viewer.request("api/about", "{}", Host=host).status == 403
    for origin in ("http://example.test", "http://127.0.0.1:1", "null"):
        assert viewer.request("api/resolve", "{}", Origin=origin).status == 403


def test_it_serves_only_its_result_files_under_a_strict_policy(viewer):
    policy = viewer.request("").getheader("Content-Security-Policy")
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert viewer.request("main.js").getheader("Content-Type").startswith("text/javascript")
    assert viewer.request("../server.py").status == viewer.request("api/resolve").status == 404


@pytest.mark.parametrize(
    ("name", "question", "words"),
    [
        ("hotspots", {"group_by": ["colour"]}, "'colour' is not one of"),
        ("hotspots", {"filters": {"colour": ["red"]}}, "'colour' is not one of"),
        ("hotspots", {"time_ns": [2, 1]}, "must begin before it ends"),
        ("lanes", {"event": "smiles"}, "no event smiles"),
        ("lanes", {"pixels": 10**9}, "pixels"),
        ("kernels", {"colour": "red"}, "takes no 'colour'"),
        ("annotation", {"name": "heavy", "source": "program"}, "takes no 'source'"),
        ("diff", {}, "no table"),
        ("resolve", {"search_dir": "/no/such/folder"}, "does not exist"),
        ("resolve", {"search_dir": "a\0b"}, "null character"),
    ],
)
def test_a_bad_question_gets_a_sentence(viewer, name, question, words):
    assert words in viewer.ask(name, **question)["problem"]


def test_a_huge_question_is_refused(viewer):
    assert viewer.request("api/about", " " * (2**20 + 1)).status == 413


def test_a_selection_gives_the_rows_of_report(viewer, result):
    end_ns = viewer.ask("about")["length_ns"] // 2
    rows = viewer.ask("hotspots", time_ns=[0, end_ns], group_by=["thread", "function"])["rows"]
    flags = ("--time", f"0:{end_ns / 1e9}", "--group-by", "thread,function")
    assert rows and rows == result.rows("report", *flags)


def test_sorting_and_finding_see_the_rows_that_were_not_sent(viewer, result):
    names = sorted((row["function"] for row in result.rows()), key=str.casefold)
    table = viewer.ask("hotspots", order_by="function", ascending=True, top=1)
    assert ([row["function"] for row in table["rows"]], table["row_count"]) == (
        names[:1],
        len(names),
    )
    assert viewer.ask("hotspots", find="LIGHT", top=1)["rows"][0]["function"] == "light"


def test_the_lanes_add_up_to_the_tables(viewer, result):
    seconds = viewer.ask("about")["length_ns"] / 1e9
    busy, samples, *threads = viewer.ask("lanes", pixels=200)["rows"]
    busy_ns = {r["tid"]: r["busy_ns"] for r in result.rows("timeline", "--view", "threads")}

    def total(values):
        return sum(values) / len(values) * seconds

    assert total(busy["values"]) * 1e9 == pytest.approx(sum(busy_ns.values()), rel=1e-3)
    drawn = {lane["tid"]: total(lane["values"]) * 1e9 for lane in threads}
    assert drawn == pytest.approx(busy_ns, rel=1e-3)
    periods = +Counter(result.by("category", measure="period"))
    drawn = {series["name"]: total(series["values"]) for series in samples["series"]}
    assert drawn == pytest.approx(periods, rel=1e-4)


def test_a_time_after_the_end_gets_a_sentence(viewer):
    table = viewer.ask("lanes", time_ns=[1e15, 1e30])
    assert (table["rows"], table["notes"][0]) == ([], "Nothing was recorded at that time.")


def test_a_taken_port_and_a_missing_result_get_one_line(result):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        message = result.cardprof.fails("view", result.path, "--port", taken.getsockname()[1])
    assert "Address already in use; try another --port" in message
    assert "does not exist" in result.cardprof.fails("view", result.path, "--baseline", "nothing")


def test_the_browser_gets_the_token_in_a_private_file(result, tmp_path):
    browser, seen = tmp_path / "browser", tmp_path / "seen"
    script = 'page=${1#file://}; { echo "$1"; stat -c %a "${page%/*}"; cat "$page"; } >"$0.out"'
    browser.write_text(f'#!/bin/sh\n{script}; mv "$0.out" {seen}\n')
    browser.chmod(0o755)
    with viewing(result.cardprof, result.path, env={"BROWSER": str(browser)}) as viewer:
        wait_for(seen.exists)
    argument, mode, page = seen.read_text().splitlines()
    assert viewer.parts.path not in argument and mode == "700" and viewer.address in page


def test_a_report_holds_the_rows_of_report(result, tmp_path):
    selection = ("--time", "0.1:")
    result.cardprof.run(
        "export", result.path, "--format", "html", "-o", tmp_path / "report.html", *selection
    )
    page = (tmp_path / "report.html").read_text()
    kept = json.loads(re.search(r'id="kept">(.*?)</script>', page)[1])
    (table,) = [answer for answer in kept if answer["question"] == {"group_by": ["function"]}]
    assert table["answer"]["rows"] == result.rows("report", *selection)
    assert not re.findall(r'(?:src|href)="(?!data:)', page)
