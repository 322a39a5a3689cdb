"""In the viewer, a figure leads to its own cause, and what is said is true of what is shown."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from support import needs, results
from support.binaries import split_debug, tool
from support.page import drag, names, open_view, recorded_scene, selected_seconds, serving, settled
from support.product import Cardprof, Recording, wait_for
from support.sweeps import BUSY, swept
from support.viewer import viewing

pytestmark = pytest.mark.runtimes

HEADER = """static inline __attribute__((always_inline)) void inlined(long turns) {
    for (volatile long turn = 0; turn < turns; turn++);  // In the header.
}
"""
PROGRAM = """#include <pthread.h>
#include "spin.h"
#include "part.h"
APART void shared(int ms) { SPIN(ms); }
APART void *second(void *unused) { shared(80); return 0; }
APART void first(void) { shared(160); }
APART void holder(void) { inlined(100000000); }
static __attribute__((noinline)) void cloned(int ms, int times) { while (times--) SPIN(ms); }
int main(int count, char **words) {
    pthread_t thread;
    pthread_create(&thread, 0, second, 0);
    first(), holder(), cloned(50, count), cloned(50, count + 1);
    return pthread_join(thread, 0);
}
"""
AT_THE_NAME = {"position": {"x": 40, "y": 10}}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return recorded_scene(Cardprof(tmp_path_factory.mktemp("scene")))


@pytest.fixture(scope="module")
def viewer(scene):
    with viewing(scene.cardprof, scene.path, "--no-browser") as viewer:
        yield viewer


@pytest.fixture
def program(tmp_path):
    (tmp_path / "part.h").write_text(HEADER)
    (tmp_path / "main.c").write_text(PROGRAM)
    flags = ("-O3", "-g", "-fno-optimize-sibling-calls", "-D_GNU_SOURCE", "-pthread")
    flags += ("-Wl,--build-id", f"-I{needs.PROGRAMS}")
    tool("cc", *flags, tmp_path / "main.c", "-o", tmp_path / "program")
    return tmp_path / "program"


def row_of(page, name, within=".sheet"):
    return names(page, within).filter(has_text=re.compile(rf"^(dev|py)?{re.escape(name)}"))


def seconds(first_ns, last_ns):
    return f"time={first_ns / 1e9}:{last_ns / 1e9}"


def acts(scene):
    tasks = {row["name"]: row for row in scene.rows("timeline", "--track", "tasks")}
    return tasks["early act"], tasks["late act"]


def test_the_summarys_parts_are_those_of_the_devices_table(scene, viewer, page):
    (device,) = scene.rows("kernels", "--devices")
    parts = {row["part"]: row["ns"] for row in viewer.ask("elapsed")["rows"]}
    assert (parts["compute"], parts["idle"]) == (device["compute_ns"], device["idle_ns"])
    assert sum(parts.values()) == pytest.approx(viewer.ask("about")["length_ns"], rel=1e-3)
    causes = viewer.ask("idle_causes")["rows"]
    assert sum(row["ns"] for row in causes) == pytest.approx(device["idle_ns"], rel=1e-3)

    page.goto(viewer.address)
    expect(page.locator(".figure", has_text="Launches")).to_have_text("Launches48of 2 kernels")
    lines = (needs.PROGRAMS / "viewer_scene.c").read_text().splitlines()
    elapsed = page.get_by_role("region", name="Where the elapsed time went")
    number = lines.index("    usleep(300000);") + 1
    elapsed.get_by_role("link", name=f"viewer_scene.c:{number}").first.click()
    expect(page.locator("#source [aria-selected=true]")).to_contain_text("usleep(300000)")


def test_a_launch_leads_to_its_call_and_back(scene, viewer, page):
    launch = scene.rows("kernels", "--instances")[-1]
    page.goto(f"{viewer.address}#view=timeline&{seconds(launch['start_ns'], launch['end_ns'])}")
    page.get_by_role("img", name="Queue 0").click()
    picked = page.get_by_role("region", name="Picked")
    expect(picked.locator("tr.users")).to_contain_text(re.compile(r"viewer_scene\.c:\d+"))
    picked.get_by_role("link", name="clEnqueueNDRangeKernel").click()
    expect(page).to_have_url(re.compile("pick=calls"))
    first, last = selected_seconds(page)
    assert first <= launch["enqueued_ns"] / 1e9 <= last
    picked.get_by_role("link", name="late", exact=True).click()
    expect(page).to_have_url(re.compile("pick=commands"))
    first, last = selected_seconds(page)
    assert first < launch["start_ns"] / 1e9 < launch["end_ns"] / 1e9 < last
    expect(page.locator(".overlay .arrow")).to_have_count(1)


def test_a_gap_leads_to_its_cause(scene, viewer, page):
    early, late = acts(scene)
    page.goto(f"{viewer.address}#view=timeline&{seconds(early['end_ns'], late['start_ns'])}")
    page.get_by_role("img", name="Queue 0").click()
    picked = page.get_by_role("region", name="Picked")
    expect(picked).to_contain_text("It ended with clEnqueueWriteBuffer")
    picked.locator("tbody tr").first.get_by_role("link", name="viewer_scene.c").click()
    expect(page.locator("#source [aria-selected=true]")).to_contain_text("usleep(300000)")


def test_a_selection_narrows_the_sentences_and_outlives_going_back(scene, viewer, page):
    page.goto(f"{viewer.address}#view=timeline")
    early, late = acts(scene)
    middle = (early["end_ns"] + late["start_ns"]) / 2 / viewer.ask("about")["length_ns"]
    drag(page, settled(page).get_by_role("img", name="Queue 0"), middle, 1.01)
    chosen = selected_seconds(page)
    summary = open_view(page, "Summary")
    expect(summary.locator(".figure", has_text="Launches")).to_have_text("Launches24of 1 kernel")
    expect(open_view(page, "Memory")).to_contain_text("in 12 transfers")
    page.go_back(), page.go_back()
    expect(page.locator("main[data-view=timeline]")).to_be_visible()
    assert selected_seconds(page) == chosen


def test_a_transfer_says_that_it_has_no_code(viewer):
    transfer = {"function": "clEnqueueWriteBuffer", "module": "[device]", "event": "device-time"}
    assert "has no code" in viewer.ask("source", **transfer)["rows"][0]["nothing"]


def test_keys_work_after_a_click_on_a_tab(viewer, page):
    page.goto(viewer.address)
    open_view(page, "Kernels")
    second = names(page).nth(1).inner_text()
    page.keyboard.press("ArrowDown"), page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name=f"{second} in [Dynamic]")).to_be_visible()
    open_view(page, "Timeline")
    page.keyboard.press("w")
    assert selected_seconds(page)[0] > 0


def test_find_in_the_tree_keeps_the_paths_to_what_it_found(viewer, page):
    page.goto(f"{viewer.address}#view=top-down")
    settled(page).get_by_label("Find").fill("ALERT")
    expect(page.locator("tr.found")).to_have_count(1)
    expect(row_of(page, "main")).to_be_visible()
    expect(row_of(page, "late")).to_have_count(0)


def test_device_memory_leads_to_the_line_that_allocated_it(viewer, page):
    page.goto(f"{viewer.address}#view=memory")
    panel = page.get_by_role("region", name="Device memory in use")
    lane = panel.get_by_role("img", name="Device memory")
    lane.click(position={"x": lane.bounding_box()["width"] * 0.7, "y": 10})
    expect(panel.get_by_role("link", name="Show the peak")).to_be_visible()
    panel.get_by_role("link", name="viewer_scene.c").click()
    expect(page.locator("#source [aria-selected=true]")).to_contain_text("clCreateBuffer")


def test_a_threads_row_has_that_threads_callers(cardprof, page, program):
    with serving(page, cardprof, cardprof.record("--", program).path) as viewer:
        page.goto(f"{viewer.address}#view=bottom-up&by=function,thread&find=shared")
        for row, own, other in ((1, "second", "first"), (0, "first", "second")):
            row_of(page, "shared").nth(row).click(**AT_THE_NAME)
            expect(row_of(page, own, ".callers")).to_be_visible()
            expect(row_of(page, other, ".callers")).to_have_count(0)


def test_a_filter_keeps_one_of_several_functions_of_a_name(cardprof, page):
    with serving(page, cardprof, results.namesakes(cardprof).path) as viewer:
        page.goto(f"{viewer.address}#view=bottom-up&find=twin")
        expect(row_of(page, "twin")).to_have_count(4)
        share = page.locator(".sheet tbody tr", has_text=re.compile("^twin")).first
        name = share.locator("td").first.inner_text()
        share.press("f")
        expect(page.locator(".chip").first).to_be_visible()
        expect(row_of(page, "twin")).to_have_count(1)
        assert row_of(page, "twin").inner_text().split()[:2] == name.split()[:2]


def test_a_clone_an_inlined_function_and_a_headers_line_open_their_code(cardprof, page, program):
    result = cardprof.record("--", program)
    (clone,) = [name for name in result.by() if name.startswith("cloned.constprop")]
    with serving(page, cardprof, result.path, "--baseline", result.path) as viewer:
        page.goto(f"{viewer.address}#view=compare")
        row_of(page, "cloned").dblclick(**AT_THE_NAME)
        expect(page.locator(".said")).to_have_text(f"The compiler calls it {clone}.")
        for place, name in (("by=line", "part.h"), ("inline=1", "inlined")):
            page.goto(f"{viewer.address}#view=bottom-up&{place}")
            names(page).filter(has_text=name).first.dblclick(**AT_THE_NAME)
            expect(page.locator("#source [aria-selected=true]")).to_contain_text("In the header.")
            expect(page.locator(".said")).to_have_text("inlined was inlined into holder.")
        (code,) = viewer.ask("source", function="inlined")["rows"]  # As a finding names it.
        assert code["said"] == ["inlined was inlined into holder."]


def test_a_source_that_was_edited_is_marked(cardprof, page, program):
    with serving(page, cardprof, cardprof.record("--", program).path) as viewer:
        page.goto(f"{viewer.address}#view=source&function=cloned*")
        expect(settled(page).locator("#source")).to_contain_text("while (times--)")
        expect(page.get_by_role("status")).to_have_count(0)
        program.with_name("main.c").write_text(PROGRAM.replace("times--", "times-- > 0"))
        wait_for(lambda: page.reload() and settled(page).get_by_role("status").count())
        expect(page.get_by_role("status")).to_contain_text(re.compile("Changed: .*main.c"))


def test_a_baseline_without_names_is_matched_by_location(cardprof, page, program, tmp_path):
    split_debug(program, tmp_path / "symbols/program.debug")
    before, after = cardprof.record("--", program), cardprof.new_path()
    shutil.copytree(before.path, after)
    (empty := tmp_path / "empty").mkdir()
    with serving(page, cardprof, after, "--baseline", before.path) as viewer:
        page.goto(f"{viewer.address}#view=symbols")
        for folder, said in ((empty, "No file in"), (tmp_path / "symbols", "program")):
            settled(page).get_by_role("textbox", name="Search directory").fill(str(folder))
            page.keyboard.press("Enter")
            expect(page.get_by_role("status")).to_contain_text(said)
        page.get_by_role("button", name=f"Stop searching {empty}").click()
        expect(page.locator(".known .chip span")).to_have_text([str(tmp_path / "symbols")])
        open_view(page, "Compare")
        expect(row_of(page, "shared")).to_be_visible()
        expect(page.locator("tr.better, tr.worse")).to_have_count(0)
        expect(page.locator(".verdict", has_text=re.compile("gone|new"))).to_have_count(0)


def test_a_cut_stack_has_its_reason_and_a_new_row_no_filter(cardprof, page, program):
    before = cardprof.record("--", program)
    after = cardprof.record(
        "--call-graph", "fp", "--", "sh", "-c", f"{program}; seq 3000000 | tail"
    )
    with serving(page, cardprof, after.path, "--baseline", before.path) as viewer:
        page.goto(f"{viewer.address}#view=top-down")
        row_of(page, "[cut stack]").first.dblclick(position={"x": 70, "y": 10})
        expect(page.locator(".empty")).to_contain_text("the outer callers are unknown")
        page.get_by_role("link", name="Show it in the call tree").click()
        expect(page.locator("tr.found").first).to_contain_text("[cut stack]")
        page.goto(f"{viewer.address}#view=compare&by=process")
        expect(row_of(page, "program").locator("button.only")).to_have_count(1)
        expect(row_of(page, "seq")).to_have_text("seq")


def test_a_long_list_of_launches_has_pages(cardprof, page, compile_c):
    needs.opencl()
    program = compile_c("opencl_launches.c", "-lOpenCL", "-pthread")
    result = cardprof.record("--", program, "threads", 5200)
    launches = result.rows("kernels", "--instances")
    assert len(launches) > 20_000
    with serving(page, cardprof, result.path) as viewer:
        asked = viewer.ask("launches", first=20_500, top=200, order_by="duration_ns")["rows"]
        durations = sorted((row["duration_ns"] for row in launches), reverse=True)
        assert [row["duration_ns"] for row in asked] == durations[20_500:20_700]
        assert viewer.ask("launches", first=20_500, top=3)["rows"] == launches[20_500:20_503]
        page.goto(f"{viewer.address}#view=kernels&table=launches")
        page.get_by_role("link", name="Last").click()
        expect(page.locator(".pager")).to_contain_text(f"to {len(launches):,} of {len(launches):,}")


@pytest.mark.parametrize(
    ("capture", "fragment", "words"),
    [
        ("opencl", "", "PTX"),
        ("known-counters", "function=add", "recorded only by --analysis gpu-hotspots"),
        ("llama", "", "missing"),
    ],
)
def test_a_gpus_kernel_has_its_listing_or_the_reason(cardprof, page, capture, fragment, words):
    with serving(page, cardprof, results.captured(cardprof, capture).path) as viewer:
        page.goto(f"{viewer.address}#view=source&{fragment}")
        expect(settled(page)).to_contain_text(words)
        assert "x86_64" not in page.locator("main").inner_text()


def test_dram_is_shown_against_its_peak_and_a_point_of_the_roofline_has_its_row(cardprof, page):
    with serving(page, cardprof, results.captured(cardprof, "known-counters").path) as viewer:
        page.goto(f"{viewer.address}#view=memory&only.kernel=add")
        expect(page.locator(".gauge.busy")).to_have_text(re.compile(r"^DRAM.*near its peak$"))
    result = results.captured(cardprof, "measured")
    slowest = max(result.rows("kernels", "--roofline"), key=lambda row: row["total_ns"])
    with serving(page, cardprof, result.path) as viewer:
        page.goto(f"{viewer.address}#view=kernels&table=roofline")
        page.locator("a.point").first.press("Enter")
        expect(page.locator("tr.found td.main")).to_contain_text(slowest["name"].partition("(")[0])


def test_a_cell_of_the_ranks_leads_to_that_ranks_function(cardprof, page, compile_c):
    with serving(page, cardprof, results.of_ranks(cardprof, compile_c("ranks.c")).path) as viewer:
        page.goto(f"{viewer.address}#view=ranks")
        cell = page.get_by_role("link", name="extra_work on rank")
        expect(cell).to_have_accessible_name(re.compile("on rank 1: "))
        cell.click()
        expect(page).to_have_url(re.compile(r"only\.rank=1&only\.function=extra_work"))
        open_view(page, "Summary"), page.keyboard.press("x")
        sections = open_view(page, "Timeline").locator(".section")
        expect(sections).to_have_text(["Rank 0", "Rank 1", "Rank 2"])


def test_a_cell_or_a_point_of_a_sweep_leads_to_its_trial(cardprof, page):
    swept(cardprof, *BUSY, "-DWORK=4000,40000", "-o", "r")
    with serving(page, cardprof, Recording(cardprof, cardprof.folder / "r").path) as viewer:
        for form in ("heat", "curves"):
            page.goto(f"{viewer.address}#view=sweep&as={form}")
            settled(page).get_by_role("link", name="Trial 2").click()
            expect(names(page, ".panel")).to_have_text([re.compile("WORK=40000")])


def test_long_names_leave_every_column_in_a_narrow_window(cardprof, page):
    page.set_viewport_size({"width": 1024, "height": 768})
    measure = """() => {
      const cells = [...document.querySelectorAll(".sheet tbody td")];
      const names = cells.filter((cell) => cell.matches(".main"));
      const room = (cell) => cell.clientWidth - parseFloat(getComputedStyle(cell).paddingLeft);
      const rights = cells.map((cell) => cell.getBoundingClientRect().right);
      return [Math.max(...rights), Math.min(...names.map(room))];
    }"""
    with serving(page, cardprof, results.captured(cardprof, "llama").path) as viewer:
        for view in ("kernels", "bottom-up", "top-down", "top-down&find=elementwise"):
            page.goto(f"{viewer.address}#event=device-time&view={view}")
            page.reload(), settled(page)
            right, room = page.evaluate(measure)
            assert right <= 1024 and room >= 250, view


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_all_text_has_a_contrast_of_at_least_four_and_a_half(viewer, page, theme):
    page.emulate_media(color_scheme=theme)
    page.goto(viewer.address)
    measure = (needs.ROOT / "tests/support/contrast.js").read_text()
    for title in settled(page).page.locator(".tabs a").all_inner_texts():
        open_view(page, title)
        contrast, text = page.evaluate(measure)
        assert 4.5 <= contrast < 21, (title, text)
