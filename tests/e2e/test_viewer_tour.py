"""Every view of every kind of result, with one link of every kind followed. See support/tour.js."""

import sys

import pytest

from support import needs, opencl, results
from support.page import recorded_scene, serving
from support.product import Cardprof, Recording
from support.servers import opencl_server
from support.services import Agent, Daemon
from support.sweeps import BUSY, swept
from support.viewer import firefox, viewing

pytestmark = pytest.mark.runtimes

TOUR = (needs.ROOT / "tests/support/tour.js").read_text()
CAPTURES = sorted(path.parent.name for path in needs.ROOT.glob("tests/data/gpu/*/result.json"))
THOROUGHLY_TOURED = ("known-hotspots", "measured", "training")
VIEWS = {"summary", "timeline", "bottom-up", "top-down", "flame", "kernels"}


def views_with_links(outcome):
    assert not outcome["faults"]
    return {kind.partition(":")[0] for kind in outcome["followed"]}


def tour(page, address, is_short=False):
    page.goto(address)
    return views_with_links(page.evaluate(TOUR, {"isShort": is_short}))


def tour_of(page, result, *arguments, is_short=False):
    with serving(page, result.cardprof, result.path, *arguments) as viewer:
        return tour(page, viewer.address, is_short)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return recorded_scene(Cardprof(tmp_path_factory.mktemp("scene")))


def test_the_tour_finds_a_dead_link_and_an_empty_pane(scene, page):
    plant = """() => new MutationObserver(() => {
      const main = document.querySelector("main[data-view=summary]:not(:has(.planted))");
      const make = (tag, given) => Object.assign(document.createElement(tag), given);
      main?.prepend(make("a", { href: "#view=source&function=absent" }));
      main?.append(make("section", { className: "panel planted" }));
    }).observe(document.body, { subtree: true, childList: true, attributes: true })"""
    with serving(page, scene.cardprof, scene.path) as viewer:
        page.goto(viewer.address)
        page.evaluate(plant)
        faults = "\n".join(page.evaluate(TOUR, {"isShort": True})["faults"])
    assert "planted is empty, without a reason" in faults and "function=absent" in faults


def test_a_program_on_pocl_with_a_baseline(scene, page):
    assert tour_of(page, scene, "--baseline", scene.path) >= VIEWS | {"compare", "memory"}


def test_a_program_on_intels_runtime(cardprof, page, tmp_path):
    python, variables = opencl.runtime("intel", tmp_path)
    result = cardprof.record("--", python, opencl.THREE_TO_ONE, env=variables)
    assert tour_of(page, result, is_short=True) >= VIEWS


def test_a_python_program_without_a_device(cardprof, page):
    result = cardprof.record("--", sys.executable, "-m", "tabnanny", needs.ROOT / "tests/support")
    assert tour_of(page, result) >= {"summary", "bottom-up", "top-down", "flame"}


@pytest.mark.parametrize("name", CAPTURES)
def test_each_capture_of_a_gpu(cardprof, page, name):
    result = results.captured(cardprof, name)
    assert "summary" in tour_of(page, result, is_short=name not in THOROUGHLY_TOURED)


def test_several_gpus(cardprof, page):
    result = results.on_several_gpus(cardprof)
    assert len(result.rows("kernels", "--devices")) > 1
    assert tour_of(page, result, is_short=True) >= {"summary", "timeline", "kernels"}


def test_ranks(cardprof, page, compile_c):
    assert "ranks" in tour_of(page, results.of_ranks(cardprof, compile_c("ranks.c")))


def test_a_sweep(cardprof, page):
    swept(cardprof, *BUSY, "-DWORK=4000,40000", "-DSPARE=1,2", "-o", "r")
    assert "sweep" in tour_of(page, Recording(cardprof, cardprof.folder / "r"), is_short=True)


def test_a_session_on_a_running_server_with_the_hosts_program(cardprof, page, spawn):
    server, card = opencl_server(cardprof, spawn), Agent(cardprof, spawn).name
    Daemon(cardprof, spawn)
    ends = [server.process.stdin.fileno(), server.process.stdout.fileno()]
    client = "echo 'launch(20)' >/dev/fd/$0; read _ </dev/fd/$1"
    flags = ("--card", card, "--pid", server.pid, "--with-host", "--while")
    result = cardprof.record(*flags, "--", "sh", "-c", client, *ends, pass_fds=ends)
    with serving(page, cardprof, result.path) as viewer:
        assert tour(page, viewer.address, is_short=True) >= {"summary", "timeline", "kernels"}
        page.goto(f"{viewer.address}#view=timeline")
        assert page.locator(".section a").nth(1).inner_text() == "host"


def test_a_report(scene, page, tmp_path):
    report = results.export(scene, "html", to=tmp_path / "report.html")
    assert tour(page, report.as_uri()) >= {"summary", "bottom-up", "top-down", "kernels"}


def test_a_short_pass_in_firefox(scene, tmp_path):
    report = results.export(scene, "html", to=tmp_path / "report.html")
    script = f"const tour =\n{TOUR}\ntour({{ isShort: true }}).then(arguments[0]);"
    with firefox(tmp_path) as driver, viewing(scene.cardprof, scene.path, "--no-browser") as viewer:
        for address in (viewer.address, report.as_uri()):
            driver.get(address)
            assert views_with_links(driver.execute_async_script(script)) >= {"summary", "kernels"}
