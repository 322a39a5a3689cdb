"""The files that cardprof's switch makes node write take no room, and none is left."""

import os
import re

import pytest

from support import needs
from support.product import wait_for

pytestmark = pytest.mark.runtimes

EVERY_NODE = ("--env", "CARDPROF_EVERY_NODE=1")
WORKER = "new (require('worker_threads').Worker)('1', {eval: true})"
CHURN = (
    "function churn(n) { let x = 0; for (let i = 0; i < n; i++) x = (x * 31 + i) % 1009; return x }"
    "\nfor (const start = process.cpuUsage(); process.cpuUsage(start).user < 3e5; ) churn(1e6)"
)


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work/inner").mkdir(parents=True)
    needs.tool("node")
    return tmp_path / "work"


def files_in(folder):
    return sorted(re.sub(r"-.*\.", ".", path.name) for path in folder.rglob("*.*"))


@pytest.mark.parametrize(
    ("script", "status"),
    [
        pytest.param("node --version; node -p 1", 0, id="short"),
        pytest.param("cd inner; for i in 1 2 3 4; do node -e 0 & done; wait", 0, id="children"),
        pytest.param(f"""node -e "process.chdir('inner'); {WORKER}" """, 0, id="worker"),
        pytest.param("exec node -e 'process.kill(process.pid, 9)'", 137, id="killed"),
        pytest.param("node -e 0 -- --log-level --profile", 0, id="the script's own flags"),
        pytest.param("cp $(command -v node) app; ./app -e 0; rm app", 0, id="another name"),
    ],
)
def test_nothing_is_left(cardprof, work, script, status):
    cardprof.record(*EVERY_NODE, "--", "sh", "-c", script, cwd=work, status=status)
    assert files_in(work) == []


def test_the_program_does_not_find_a_workers_log(cardprof, work):
    script = f"{WORKER}.on('exit', () => setTimeout(() => console.log(fs.readdirSync('.')), 500))"
    assert cardprof.record("--", "node", "-e", script, cwd=work).process.stdout == "[ 'inner' ]\n"


@pytest.mark.parametrize(
    ("script", "wanted"),
    [
        ("node --perf-prof", ["isolate.log", "jit.dump"]),
        ("NODE_OPTIONS=--perf-prof node", ["isolate.log", "jit.dump"]),
        ('NODE_OPTIONS="$NODE_OPTIONS --perf-prof" node', ["isolate.log", "jit.dump"]),
        ("node --prof", ["isolate.log"]),
    ],
)
def test_files_that_the_user_asked_for_stay_whole(cardprof, work, script, wanted):
    script += " -e 'setTimeout(() => 0, 300)'"
    cardprof.record(*EVERY_NODE, "--", "sh", "-c", script, cwd=work)
    assert files_in(work) == wanted
    for path in work.glob("*.*"):
        assert path.read_bytes().startswith((b"DTiJ", b"v8-version"))


# Prints the size of each unlinked file, and the room that it takes once that has become small.
GROW = f"""
for (let i = 0; i < 3000; i++) {{ const f = new Function('a', `return a + ${{i}}`); f(1) }}
for (let i = 0; i < 3000; i++) new Array(20000).fill(i)
{CHURN}
const files = fs.readdirSync('/proc/self/fd').map(n => `/proc/self/fd/${{n}}`).filter(
  link => fs.existsSync(link) && /(dump|log) .deleted.$/.test(fs.readlinkSync(link)))
const room = () => files.map(link => fs.statSync(link).blocks * 512)
let tries = 0
const timer = setInterval(() => {{
  if (Math.max(...room()) > 70000 && ++tries < 200) return
  clearInterval(timer)
  console.log(files.length, Math.max(...files.map(link => fs.statSync(link).size)), ...room())
}}, 50)
"""


def test_bytes_that_the_agent_has_read_are_freed(cardprof, work):
    result = cardprof.record("--", "node", "-e", GROW, cwd=work)
    count, size, *room = map(int, result.process.stdout.split())
    assert count == 2
    assert size > 1_000_000
    assert max(room) <= 70_000
    assert any("churn" in name for name in result.by())
    assert sum(row["share"] for row in result.rows("why", "--module", "[Dynamic]")) <= 0.01


# Outlives its parent. Once told to, it compiles much, starts a node, and writes its files' room.
SURVIVOR = """
const timer = setInterval(() => {
  fs.writeFileSync('../ready', '')
  if (!fs.existsSync('../go')) return
  clearInterval(timer)
  for (let i = 0; i < 10000; i++) new RegExp(`a+${i}`).test('b'.repeat(2000))  // Over 2 MiB.
  const own = new RegExp(`-${process.pid}(.dump|-v8.log) .deleted.$`)
  const links = fs.readdirSync('/proc/self/fd').map(n => `/proc/self/fd/${n}`).filter(
    link => fs.existsSync(link) && own.test(fs.readlinkSync(link)))
  const room = links.map(link => fs.statSync(link).blocks * 512)
  child_process.spawn(process.execPath, ['-e', '0']).on('exit', () => {
    fs.writeFileSync('../written', room.join(' '))
    fs.renameSync('../written', '../room')
  })
}, 20)
setTimeout(process.exit, 60000).unref()
"""


def test_a_node_that_outlives_the_session_fills_no_disk(cardprof, work):
    parent = """
        const options = {stdio: 'ignore', detached: true}
        child_process.spawn(process.execPath, ['-e', process.argv[1]], options).unref()
        setInterval(() => fs.existsSync('../ready') && process.exit(), 300)"""
    cardprof.record("--", "node", "-e", parent, SURVIVOR, cwd=work)
    (work.parent / "go").touch()
    wait_for((work.parent / "room").exists)
    room = (work.parent / "room").read_text().split()
    assert (room, files_in(work)) == (["0", "0"], [])


READ_ONLY = ("unshare", "-m", "sh", "-c", 'mount -t tmpfs -o ro none "$0" && exec "$@"')


def test_a_read_only_folder_changes_no_output_and_is_the_reason_for_missing_names(cardprof, work):
    needs.root()
    cardprof.prefix = (*READ_ONLY, str(work), "env", "-C", str(work))
    result = cardprof.record("--", "node", "-e", f"{CHURN}; console.log(2)")
    assert result.process.stdout == "2\n"
    assert "working directory is read-only" in result.notes()


def test_a_child_in_a_read_only_folder_prints_no_log_and_is_explained(cardprof, work):
    needs.root()
    command = (*READ_ONLY, work / "inner", "env", "-C", work / "inner", "node", "-e", CHURN)
    result = cardprof.record("--", *command, cwd=work)
    assert result.process.stdout == ""
    assert "in a read-only one V8 would print its log" in result.notes()
    assert "CARDPROF_EVERY_NODE" in result.rows("why", "--module", "[Dynamic]")[0]["fix"]
    assert os.listdir(work) == ["inner"]


# No user can create a file in /proc.
FAMILY = f"""#!/usr/bin/env node
const {{ execSync, fork }} = require('child_process')
console.log(process.env.NODE_OPTIONS)
if (process.argv[2] == 'churn') {{
  {CHURN}
}} else if (!process.argv[2]) {{
  execSync('cd /proc && node -e 0', {{ stdio: 'inherit' }})
  fork(__filename, ['rest'], {{ cwd: '/proc' }})
  fork(__filename, ['churn'])
  process.chdir('/proc')
  {WORKER}
}}
"""


def test_nodes_children_and_workers_print_no_log_and_have_names_where_they_can(cardprof, work):
    (script := work / "family").write_text(FAMILY)
    script.chmod(0o755)
    result = cardprof.record("--env", "NODE_OPTIONS=--no-warnings", "--", script, cwd=work)
    assert result.process.stdout == "--no-warnings\n" * 3
    assert any("churn" in name for name in result.by())
    assert files_in(work) == []
