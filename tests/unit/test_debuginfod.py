"""The search's patience with a debuginfod server that fails."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from cardprof.host.search_settings import SearchSettings
from cardprof.results.result import new_search
from cardprof.symbols.model import Kind, Module
from cardprof.symbols.search import debuginfod
from support.binaries import build_id


@pytest.fixture
def server(compile_c, tmp_path, monkeypatch):
    """A server on loopback. It plays its `faults` in turn, and then serves one program."""
    program = compile_c("int main(void) {}")
    content, identity = program.read_bytes(), build_id(program)
    state = SimpleNamespace(faults=[], requests=0, pauses=[], identity=identity)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            usual = 200 if identity in self.path else 404
            fault = state.faults.pop(0) if state.faults else usual
            if fault == "hang up":
                return
            self.send_response(200 if fault == "half" else fault)
            self.send_header("Content-Length", len(content))
            if fault == 429:
                self.send_header("Retry-After", 3600)
            self.end_headers()
            if fault in (200, "half"):
                self.wfile.write(content if fault == 200 else content[: len(content) // 2])

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(debuginfod, "time", SimpleNamespace(sleep=state.pauses.append))
    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        settings = SearchSettings(debuginfod=(f"http://127.0.0.1:{listener.server_port}",))
        search = new_search(settings, tmp_path, tmp_path / "cache")
        state.find = lambda build: search.find(Module(Kind.FILE, b"program", build))
        yield state
        listener.shutdown()


@pytest.mark.parametrize("fault", [503, 429, 500, "half", "hang up"])
def test_a_failure_that_passes_costs_no_file(server, fault):
    server.faults += [fault, fault]
    assert server.find(server.identity).dwarf
    assert server.requests == 3


@pytest.mark.parametrize("faults", [[503] * 8, [403] * 2])
def test_one_modules_failure_leaves_the_server_on_for_the_others(server, faults):
    server.faults += faults
    assert str(faults[0]) in server.find("ab" * 20).attempts[-1].verdict
    assert server.requests == len(faults)
    assert server.find(server.identity).dwarf


@pytest.mark.parametrize("fault", [503, 429])
def test_a_server_that_always_fails_is_given_up_with_the_reason(server, fault):
    server.faults += [fault] * 1000
    found = [server.find(f"{number:040x}") for number in range(50)]
    assert server.requests <= 20 and sum(server.pauses) <= 20
    verdict = found[-1].attempts[-1].verdict
    assert "not asked" in verdict and str(fault) in verdict
