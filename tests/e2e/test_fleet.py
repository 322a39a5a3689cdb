"""A daemon fills a store, while it, its agents and the store are killed."""

import json
import subprocess
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from cardprof.agent import settings as agent_settings
from cardprof.common.errors import CardprofError
from cardprof.host.home import Home
from cardprof.host.settings import DEFAULT_METRICS, Settings
from cardprof.store import parts
from cardprof.store.place import Place
from support import needs, s3
from support.product import assert_three_to_one, wait_for
from support.services import Agent, Daemon, free_port
from support.windows import queried

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def windows_in(place):
    with suppress(CardprofError):
        return sum(part.last - part.first + 1 for part in parts.current(parts.listed(place)))
    return 0


def wait_for_more(place, count=2):
    before = windows_in(place)
    wait_for(lambda: time.sleep(0.3) or windows_in(place) >= before + count, 120)


@pytest.mark.slow
def test_every_sample_is_stored_once_through_kills(cardprof, spawn, compile_c, monkeypatch):
    agent, daemon = Agent(cardprof, spawn), Daemon(cardprof, spawn)  # Neither has the keys.
    server = s3.S3(cardprof.folder, spawn)
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    cardprof.env |= server.env
    place, done = Place(server.url), cardprof.folder / "done"
    program = compile_c("three_to_one.c")
    loop = f"n=0; until [ -e {done} ]; do {program} 200; sleep 0.4; n=$((n+1)); done; echo $n; env"
    flags = ("--card", "card", "--store", server.url, "--window", 1, "-F", 499)
    running = cardprof.start("record", *flags, "--", "sh", "-c", loop)
    wait_for_more(place)
    daemon.kill()
    time.sleep(1)
    cardprof.env = {k: v for k, v in cardprof.env.items() if k not in server.env}
    daemon.start()
    cardprof.env |= server.env
    wait_for_more(place)
    server.kill()
    time.sleep(2)
    server.start()
    wait_for_more(place)
    done.touch()
    out, err = running.communicate()
    assert running.returncode == 0, err
    result = queried(cardprof, server.url)
    row, samples = result.cards["card"], result.by(measure="samples")
    assert f"Stored {row['windows']} windows with {row['samples']:,} samples" in err
    assert (row["missing"], row["lost"]) == ([], 0)
    assert_three_to_one(result.by())
    rounds = int(out.splitlines()[0])
    assert samples["heavy"] + samples["light"] == pytest.approx(rounds * 100, rel=0.1)
    holders = [*result.path.rglob("*"), *daemon.results.rglob("*"), *agent.folder.rglob("*")]
    assert s3.SECRET not in out + err
    assert not [p for p in holders if p.is_file() and s3.SECRET.encode() in p.read_bytes()]


def scraped(port):
    with direct.open(f"http://127.0.0.1:{port}/metrics") as reply:
        lines = [line for line in reply.read().decode().splitlines() if line.startswith("cardprof")]
    return {name: float(value) for name, value in map(str.split, lines)}


@pytest.mark.slow
def test_a_configured_store_fills_by_itself_after_any_restart(cardprof, spawn, compile_c, cgroup):
    path, inner = cgroup
    agent, port = Agent(cardprof, spawn, allow_attach=True), free_port()
    store = {"url": "store", "window_s": 1, "cgroup": path, "frequency_hz": 199}
    store |= {"labels": {"build": "old"}, "compact_minutes": 0.1}
    program = compile_c("three_to_one.c")
    work = f"echo $$ >{inner}/cgroup.procs; while [ ! -e done ]; do {program} 200; sleep 0.4; done"
    spawn(["sh", "-c", work], cwd=cardprof.folder)
    place = Place(str(cardprof.folder / "store"))
    try:
        daemon = Daemon(cardprof, spawn, store=store, metrics=f"127.0.0.1:{port}")
        wait_for_more(place)
        daemon.kill()
        daemon.start()
        wait_for_more(place)
        assert len({part.session for part in parts.listed(place)}) == 1
        agent.kill()
        assert scraped(port)['cardprof_card_up{card="card"}'] == 0
        agent.start()
        wait_for(lambda: len({part.session for part in parts.listed(place)}) == 2, 60)
        daemon.configure(store=store | {"labels": {"build": "new"}}, metrics=f"127.0.0.1:{port}")
        daemon.reload()
        wait_for(lambda: len({part.session for part in parts.listed(place)}) == 3, 60)
        wait_for_more(place, 3)
        assert_prometheus_agrees(cardprof, spawn, port)
    finally:
        (cardprof.folder / "done").touch()
    wait_for(lambda: len(list(daemon.results.iterdir())) == 1)
    wait_for(lambda: any(part.last > part.first for part in parts.listed(place)))
    old, new = (queried(cardprof, "store", "--label", f"build={b}") for b in ("old", "new"))
    killed, changed = old.cards["card"]["missing"]
    assert "the agent was killed" in killed["cause"] and killed["end"]
    assert "a change of the daemon's configuration" in changed["cause"]
    assert_three_to_one(old.by(), within=0.08)
    assert new.by(measure="samples")["heavy"]
    assert "Traceback" not in daemon.log.read_text()


def assert_prometheus_agrees(cardprof, spawn, port):
    with direct.open(f"http://127.0.0.1:{port}/metrics") as reply:
        subprocess.run([needs.tool("promtool"), "check", "metrics"], input=reply.read(), check=True)
    job = {"job_name": "cardprof", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    settings = {"global": {"scrape_interval": "3s"}, "scrape_configs": [job]}
    (config := cardprof.folder / "prometheus.yaml").write_text(yaml.safe_dump(settings))
    address, data = f"127.0.0.1:{free_port()}", cardprof.folder / "prometheus"
    flags = (f"--config.file={config}", f"--web.listen-address={address}")
    spawn(
        [needs.tool("prometheus"), *flags, f"--storage.tsdb.path={data}"], stderr=subprocess.DEVNULL
    )

    def answer():
        with (
            suppress(OSError),
            direct.open(f"http://{address}/api/v1/query?query={{card='card'}}") as reply,
        ):
            found = json.load(reply)["data"]["result"]
            return {each["metric"]["__name__"]: float(each["value"][1]) for each in found}

    values = wait_for(lambda: time.sleep(0.3) or answer(), 60)
    assert values["cardprof_card_up"] == values["cardprof_card_recording"] == 1
    assert values["cardprof_samples_total"] > 100 and values["cardprof_stored_windows_total"] > 3
    assert values["cardprof_lost_samples_total"] == values["cardprof_dropped_windows_total"] == 0
    assert 0 < values["cardprof_lag_seconds"] < 60 and "cardprof_card_spool_bytes" in values


def test_the_settings_keep_labels_as_typed_and_metrics_on_loopback(tmp_path):
    def read(text):
        (path := tmp_path / "config.yaml").write_text(text)
        return Settings.read(Home(*[tmp_path] * 4), path)

    settings = read("Store:\n  URL: here\n  labels: {Build-Id: 0123, version: 1.10, gpu: no}\n")
    assert settings.store.labels == {"Build-Id": "0123", "version": "1.10", "gpu": "no"}
    assert Path(settings.store.url) == tmp_path / "here"
    assert settings.metrics == DEFAULT_METRICS and DEFAULT_METRICS.startswith("127.0.0.1:")
    assert read("metrics: off").metrics == ""
    for text, phrase in (
        ("store:\n  window_s: 5", "needs `url`"),
        ("store:\n  url: gs://a", ":2: a store is"),
        ("store:\n  url: a\n  windows: 5", "did you mean window_s"),
        ("metrics: 9000", "metrics"),
    ):
        with pytest.raises(CardprofError, match=phrase):
            read(text)


def test_the_daemon_set_fits_kubernetess_schemas_and_the_agents_settings(tmp_path):
    text = (needs.ROOT / "deploy/agent/daemonset.yaml").read_text()
    _, settings, daemon_set = resources = list(yaml.safe_load_all(text))
    for resource in resources:
        kubernetes_validate.validate(resource, "1.32", strict=True)
    (path := tmp_path / "agent.yaml").write_text(settings["data"]["agent.yaml"])
    assert agent_settings.Settings.read(path).allow_all
    daemon_set["spec"]["template"]["spec"]["hostPid"] = True
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(daemon_set, "1.32", strict=True)
