"""The viewer and the report in a real browser. Any error in its console fails the test."""

import asyncio
import re
import shutil
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support import needs, results
from support.page import (
    MARKUP,
    drag,
    names,
    open_view,
    recorded_scene,
    selected_seconds,
    serving,
    settled,
)
from support.product import Cardprof
from support.viewer import viewing

pytestmark = pytest.mark.runtimes

VIEWS = ("Timeline", "Bottom-up", "Top-down", "Flame graph", "Kernels", "API calls", "Memory")
VIEWS += ("Source", "Symbols", "All tables", "Summary")


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return recorded_scene(Cardprof(tmp_path_factory.mktemp("scene")))


@pytest.fixture(scope="module")
def viewer(scene):
    with viewing(scene.cardprof, scene.path, "--no-browser") as viewer:
        yield viewer


def test_from_the_summary_to_a_hot_line_and_to_new_names(scene, page, tmp_path):
    shutil.copytree(scene.path, tmp_path / "copy")  # It gets resolved.
    tasks = {row["name"]: row for row in scene.rows("timeline", "--track", "tasks")}
    sleep_ns = (tasks["early act"]["end_ns"] + tasks["late act"]["start_ns"]) / 2
    with serving(page, scene.cardprof, tmp_path / "copy") as viewer:
        page.goto(viewer.address)
        kernels = page.get_by_role("region", name="Top kernels").locator("td.main")
        expect(kernels).to_have_count(2)
        assert sorted(kernels.all_inner_texts()) == ["early", "late"]

        open_view(page, "Timeline")
        length_ns = viewer.ask("about")["length_ns"]
        drag(page, page.get_by_role("img", name="Queue 0"), sleep_ns / length_ns, 1.01)
        assert selected_seconds(page)[0] == pytest.approx(sleep_ns / 1e9, abs=length_ns / 5e11)

        open_view(page, "Kernels")
        expect(names(page)).to_have_text([re.compile("^late")])
        expect(page.get_by_role("gridcell", name="24", exact=True)).to_be_visible()
        names(page).dblclick(position={"x": 40, "y": 10})
        expect(page.locator("#source [aria-selected=true]")).to_contain_text("// The hot line.")
        expect(
            page.locator("#assembly .linked", has_text=re.compile("mul|fm")).first
        ).to_be_visible()

        page.keyboard.press("x")
        unnamed = open_view(page, "Symbols").get_by_role("heading", name="libprepare.so")
        expect(unnamed).to_be_visible()
        page.get_by_role("textbox", name="Search directory").fill("/no/such/folder")
        page.get_by_role("button", name="Re-resolve").click()
        expect(page.get_by_role("status")).to_contain_text("/no/such/folder does not exist")
        page.get_by_role("textbox", name="Search directory").fill(
            str(scene.cardprof.folder / "symbols")
        )
        page.keyboard.press("Enter")
        expect(names(page, ".outcome")).to_have_text(["libprepare.so"])
        expect(unnamed).to_have_count(0)
        open_view(page, "Bottom-up")
        expect(names(page).filter(has_text=re.compile("^hidden"))).to_be_visible()


def test_the_timeline_has_every_kind_of_lane_and_tells_a_launchs_wait(scene, viewer, page):
    launch = scene.rows("kernels", "--instances")[-1]
    page.goto(
        f"{viewer.address}#view=timeline&time={launch['start_ns'] / 1e9}:{launch['end_ns'] / 1e9}"
    )
    groups = ["Device queues", "API calls", "Device memory", "Frames", "Tasks", "Counters"]
    expect(page.locator(".group")).to_have_text([*groups, "Threads"])
    page.get_by_role("img", name="Counters: steps").hover()
    expect(page.get_by_role("tooltip")).to_have_text("steps23")
    page.get_by_role("img", name="Queue 0").hover()
    waited = re.fullmatch(r"late.*Waited ([\d.]+) ms.*", page.get_by_role("tooltip").text_content())
    assert float(waited[1]) == pytest.approx(launch["queue_delay_ns"] / 1e6, abs=0.01)

    first, last = selected_seconds(page)
    with page.expect_navigation():
        page.keyboard.press("w")
    quarter = (last - first) / 4
    assert selected_seconds(page) == pytest.approx([first + quarter, last - quarter], abs=1e-8)


def test_the_keyboard_reaches_the_source_and_a_link_keeps_the_state(viewer, page):
    page.goto(f"{viewer.address}#only.module=[Dynamic]")
    settled(page)
    page.keyboard.press("3")
    page.get_by_role("button", name="Function", exact=True).press("Enter")
    expect(page.get_by_role("columnheader", name="Function").first).to_have_attribute(
        "aria-sort", "ascending"
    )
    page.keyboard.press("/")
    page.keyboard.type("[dyn")
    expect(names(page)).to_have_text([re.compile("^early"), re.compile("^late")])
    page.reload()
    expect(names(page)).to_have_text([re.compile("^early"), re.compile("^late")])
    page.keyboard.press("ArrowDown")
    expect(page.get_by_role("heading", name="Callers of late")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="late in [Dynamic]")).to_be_visible()
    page.keyboard.press("t")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_functions_of_one_name_have_their_own_callers(cardprof, page, tmp_path):
    result, report = results.namesakes(cardprof), tmp_path / "report.html"
    cardprof.run("export", result.path, "--format", "html", "-o", report)
    with serving(page, cardprof, result.path) as viewer:
        for address in (viewer.address, report.as_uri()):
            page.goto(f"{address}#view=bottom-up&find=twin&sort=total_share")
            twins = names(page).filter(has_text=re.compile("^twin"))
            for number, chain in ((0, ["twin", "main"]), (3, ["twin", "twin", "main"])):
                twins.nth(number).click(position={"x": 20, "y": 10})
                page.reload()
                expect(
                    names(page, ".callers").filter(has_text=re.compile("twin|^main"))
                ).to_have_text([re.compile(name) for name in chain])


def test_a_kernel_has_its_source_from_a_row_of_samples_too(viewer, page):
    page.goto(viewer.address)
    open_view(page, "Bottom-up")
    names(page).filter(has_text=re.compile("^late")).first.dblclick(position={"x": 40, "y": 10})
    expect(page.locator("#source [aria-selected=true]")).to_contain_text("// The hot line.")
    assert viewer.ask("source", function="late", module="[Dynamic]") == viewer.ask(
        "source", function="late"
    )


def test_the_tree_folds_and_the_flame_graph_zooms(viewer, page):
    page.goto(f"{viewer.address}#view=top-down&only.module=libprepare.so")
    outermost = page.locator(".sheet tbody tr").first
    expect(names(page).filter(has_text=MARKUP)).to_be_visible()
    outermost.press("ArrowLeft")
    expect(names(page).filter(has_text=MARKUP)).to_have_count(0)
    name = outermost.locator("td").first.inner_text()

    open_view(page, "Flame graph")
    page.locator("#flame").click(position={"x": 50, "y": 30})
    expect(page.locator(".status")).to_contain_text(name)
    assert "root=" in page.url
    page.get_by_label("Find").fill("alert")
    share = float(re.match(r"[\d.]+", page.locator(".status b").inner_text())[0])
    assert share == pytest.approx(25, abs=6)


def test_markup_in_a_name_stays_text(viewer, page):
    page.goto(f"{viewer.address}#view=bottom-up&by=task,function&find=alert")
    row = page.locator(".sheet tr", has_text=MARKUP)
    expect(row).to_contain_text("<img src=x onerror=alert(1)>")
    row.press("f")
    expect(page.locator(".chip", has_text=MARKUP)).to_be_visible()
    for title in VIEWS:
        open_view(page, title)
        assert page.locator("body script, body img").count() == 0
    expect(open_view(page, "Source").get_by_role("heading").first).to_contain_text(MARKUP)


def test_what_a_result_lacks_is_a_sentence(cardprof, page):
    result = cardprof.record("-e", "cpu-clock", "-F", 1, "--call-graph", "none", "--", "true")
    with serving(page, cardprof, result.path) as viewer:
        page.goto(viewer.address)
        for title, words in {
            "Bottom-up": "There are no samples",
            "Top-down": "no call stacks",
            "Flame graph": "no call stacks",
            "Kernels": "was traced",
            "API calls": "was traced",
            "Memory": "No memory traffic",
            "Source": "There are no samples",
            "Summary": "There are no samples",
        }.items():
            expect(open_view(page, title).locator(".empty").first).to_contain_text(words)
        expect(open_view(page, "Symbols")).to_contain_text("There are no samples")
        expect(open_view(page, "Timeline")).to_contain_text("Busy cores")


@pytest.mark.parametrize(
    ("fragment", "words"),
    [
        ("view=nothing&time=b:a&rows=-1", "Time by category"),
        ("view=bottom-up&by=colour", "'colour' is not one of"),
        ("view=timeline&time=900:901", "Nothing was recorded at that time"),
        ("view=kernels&only.kernel=absent", "No kernel matches absent"),
        ("view=source&function=lat", "Try late"),
    ],
)
def test_a_wrong_link_gets_a_sentence(viewer, page, fragment, words):
    page.goto(f"{viewer.address}#{fragment}")
    expect(settled(page)).to_contain_text(words)


def test_the_compare_page_marks_a_planted_change(cardprof, compile_c, page):
    source = """#include <stdlib.h>
    #include "spin.h"
    APART void grows(int ms) { SPIN(ms); }
    APART void stays(int ms) { SPIN(ms); }
    int main(int n, char **words) { grows(atoi(words[1])), stays(300); }"""
    program = compile_c(source)
    before, after = (cardprof.record("-e", "cpu-clock", "--", program, ms) for ms in (100, 400))
    with serving(page, cardprof, after.path, "--baseline", before.path) as viewer:
        page.goto(viewer.address)
        open_view(page, "Compare")
        expect(page.locator("tr.better td.main")).to_have_text([re.compile("^stays")])
        page.get_by_role("link", name="Amounts").click()
        expect(page.locator("tr.better")).to_have_count(0)
        # On a busy machine, Linux's interrupts may have grown too.
        worse = page.locator("tr.worse td.main").filter(has_text=re.compile("^(grows|stays)"))
        expect(worse).to_have_text([re.compile("^grows")])
        page.get_by_role("link", name="Kernel times").click()
        expect(page.locator(".empty")).to_contain_text("no launches to compare")


def test_a_gpus_stalls_and_counters_show(cardprof, page, tmp_path):
    for name in ("known-hotspots", "known-counters"):
        shutil.copytree(needs.ROOT / "tests/data/gpu" / name, tmp_path / name)
    with serving(page, cardprof, "known-hotspots") as viewer:
        page.goto(f"{viewer.address}#only.kernel=conflicting")
        stalls = page.get_by_role("region", name="Stall reasons").locator("td.main")
        expect(stalls.first).to_contain_text("mio_throttle")
        expect(open_view(page, "Timeline")).to_contain_text("GPU samples")
        open_view(page, "Source")
        expect(page.locator("#assembly [aria-selected=true]")).to_contain_text("LDS")
    with serving(page, cardprof, "known-counters") as viewer:
        page.goto(f"{viewer.address}#view=memory&only.kernel=add")
        diagram = page.get_by_role("img", name="Memory paths")
        rates = re.search(r"read ([\d.]+) TB/s.*write ([\d.]+) TB/s", diagram.text_content())
        assert float(rates[1]) / float(rates[2]) == pytest.approx(2, rel=0.03)  # c = a + b.
        expect(open_view(page, "Timeline").get_by_role("img", name="occupancy")).to_be_visible()


def test_every_view_tells_of_losses(cardprof, page, tmp_path):
    lossy, report = results.lossy(tmp_path / "lossy"), tmp_path / "report.html"
    cardprof.run("export", lossy, "--format", "html", "-o", report)
    with serving(page, cardprof, lossy) as viewer:
        for address in (viewer.address, report.as_uri()):
            page.goto(address)
            for title in VIEWS:
                open_view(page, title)
                expect(page.locator("details.warning:visible")).to_contain_text(
                    re.compile("cut short.*5,000 samples.*77 trace records")
                )


def test_all_tables_has_a_table_without_a_view_of_its_own(viewer, page):
    page.goto(f"{viewer.address}#view=tables")
    page.locator("#table").select_option(label="timeline")
    expect(page.get_by_role("columnheader", name="Busy cores")).to_be_visible()


def test_a_report_shows_every_view_from_one_file(scene, page, tmp_path):
    report, requests = tmp_path / "report.html", []
    scene.cardprof.run("export", scene.path, "--format", "html", "-o", report)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    for title in VIEWS:
        view = open_view(page, title)
        assert view.locator(".grid, canvas, .code, .findings").count(), view.inner_text()
    page.get_by_role("region", name="Top kernels").get_by_role("link", name="late").click()
    expect(page.locator("#source [aria-selected=true]")).to_contain_text("// The hot line.")
    open_view(page, "Bottom-up").get_by_label("Find").fill("alert")
    expect(names(page)).to_have_text([MARKUP])
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]


@pytest.mark.parametrize("event", ["device-time", "device-idle", "wall-time"])
def test_every_view_takes_the_events_of_time(scene, viewer, page, event):
    page.goto(viewer.address)
    page.get_by_label("Event").select_option(event)
    for title in VIEWS:
        expect(open_view(page, title).get_by_role("alert")).to_have_count(0)
    expect(page.locator(".figure", has_text=f"of {event}")).to_contain_text(re.compile(r"\d m?s"))
    assert scene.rows("advise", "--event", event) == scene.rows("advise") != []
    open_view(page, "Bottom-up")
    hottest = scene.rows("report", "--event", event)[0]["function"]
    expect(names(page).first).to_contain_text(hottest)


def test_the_source_view_says_that_a_mark_has_no_code(viewer, page):
    page.goto(f"{viewer.address}#view=source&event=device-idle&function=[launch latency]")
    expect(settled(page)).to_contain_text("[launch latency] is a mark and not code")


def test_the_source_view_shows_python(cardprof, page):
    result = cardprof.record("--", sys.executable, "-m", "tabnanny", Path(asyncio.__file__).parent)
    with serving(page, cardprof, result.path) as viewer:
        page.goto(f"{viewer.address}#view=source&function=process_tokens")
        expect(page.locator("#source [aria-selected=true]")).to_contain_text("in tokens:")
        expect(page.locator("#assembly")).to_have_count(0)


def test_a_late_write_of_the_address_undoes_no_click(viewer, page):
    page.goto(viewer.address)
    settled(page)
    script = """async () => {
      const { go, remember } = await import("./state.js");
      remember({ line: 1 }), remember({ line: 2 });
      document.getElementById("tab-symbols").click();
      go({ inline: "1" });
      return location.hash;
    }"""
    assert page.evaluate(script) == "#view=symbols&inline=1"
