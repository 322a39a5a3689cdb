"""Runs `cardprof view`, and a browser for it."""

import http.client
import json
import os
import signal
from contextlib import contextmanager
from urllib.parse import urlsplit

from support import needs

# So that it talks to nothing but the viewer.
_QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


class Viewer:
    def __init__(self, address):
        self.address, self.parts = address, urlsplit(address)

    def request(self, path, body=None, **headers):
        """`path` is within the token's folder, unless it starts with a slash."""
        connection = http.client.HTTPConnection(self.parts.netloc)
        try:
            whole = path if path.startswith("/") else self.parts.path + path
            connection.request("GET" if body is None else "POST", whole, body, headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response
        finally:
            connection.close()

    def ask(self, name, /, **question):
        response = self.request(f"api/{name}", json.dumps(question))
        assert response.status == 200, response.text
        return json.loads(response.text)


@contextmanager
def viewing(cardprof, *arguments, **options):
    with cardprof.start("view", *arguments, **options) as process:
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            yield Viewer(address)
        finally:
            process.send_signal(signal.SIGINT)
            said = process.communicate()[1]
    assert "Traceback" not in said, said
    assert process.returncode == 128 + signal.SIGINT


@contextmanager
def firefox(folder):
    """Gives Selenium's driver. Whatever Firefox would fetch for itself meets a closed port."""
    from selenium import webdriver

    from support.services import free_port

    programs, closed = needs.fetched("firefox") / "bin", free_port()
    options = webdriver.FirefoxOptions()
    options.binary_location = str(programs / "FirefoxApp/firefox")
    options.add_argument("-headless")
    options.set_preference("network.proxy.type", 1)
    options.set_preference("network.proxy.allow_bypass", False)
    options.set_preference("network.proxy.failover_direct", False)
    options.set_preference("network.dns.disabled", True)
    for scheme in ("http", "ssl"):
        options.set_preference(f"network.proxy.{scheme}", "127.0.0.1")
        options.set_preference(f"network.proxy.{scheme}_port", closed)
    variables = os.environ | {"HOME": str(folder), "LD_LIBRARY_PATH": str(programs.parent / "lib")}
    service = webdriver.FirefoxService(str(programs / "geckodriver"), env=variables)
    with webdriver.Firefox(options, service) as driver:
        driver.set_script_timeout(600)
        yield driver


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=needs.tool("chromium"), args=_QUIET.split()
        )
        yield browser
        browser.close()
