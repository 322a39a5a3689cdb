"""A recording that has something for every view, and the steps of a user on the viewer's page."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect

from support import needs
from support.binaries import SHARED, split_debug, tool
from support.viewer import viewing

expect.set_options(timeout=30_000)

MARKUP = "<script>alert(1)</script>"
LIBRARY = rf"""
#include "spin.h"
APART static void hidden(double ms) {{ SPIN(ms); }}
void odd(double ms) __asm__("\"{MARKUP}\"");
APART void odd(double ms) {{ SPIN(ms); }}  // {MARKUP}
"""


def recorded_scene(cardprof):
    """`hidden` is in a stripped library, whose symbols are in symbols/."""
    folder = cardprof.folder
    itt, library = needs.fetched("itt"), folder / "libprepare.so"
    flags = ("-O1", "-g", "-fno-omit-frame-pointer", "-Wl,--build-id", f"-I{needs.PROGRAMS}")
    (folder / "odd.c").write_text(
        LIBRARY + "void prepare(double ms) { hidden(ms * 0.75), odd(ms * 0.25); }\n"
    )
    tool("cc", *flags, *SHARED, "-Wl,-Bsymbolic", folder / "odd.c", "-o", library)
    split_debug(library, folder / "symbols/prepare.debug")
    sources = (needs.PROGRAMS / "viewer_scene.c", itt / "lib/libittnotify.a", library)
    tool("cc", *flags, f"-I{itt}/include", *sources, "-lOpenCL", "-o", folder / "scene")
    variables = {"POCL_CACHE_DIR": str(folder / "pocl")}
    return cardprof.record("-e", "cpu-clock", "--", "./scene", env=variables)


@contextmanager
def serving(page, cardprof, *arguments):
    """The page leaves before its server ends, or a late request would be an error."""
    with viewing(cardprof, *arguments, "--no-browser") as viewer:
        yield viewer
        page.goto("about:blank")


def settled(page):
    expect(page.locator("main[data-view]")).to_be_visible()
    expect(page.locator("[aria-busy]")).to_have_count(0)
    return page.locator("main")


def open_view(page, title):
    tab = page.get_by_role("navigation").get_by_role("link", name=title, exact=True)
    tab.click()
    expect(tab).to_have_attribute("aria-current", "page")
    return settled(page)


def names(page, within=".sheet"):
    return page.locator(f"{within} td.main")


def drag(page, canvas, first, last):
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + first * box["width"], box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + last * box["width"], box["y"] + 5, steps=3)
    page.mouse.up()


def selected_seconds(page):
    page.wait_for_url(re.compile("time="))
    return [float(part) for part in re.search(r"time=([\d.]+):([\d.]+)", page.url).groups()]
