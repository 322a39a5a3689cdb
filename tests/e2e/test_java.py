"""The JVMTI agent names Java's code, and leaves the JVM as it is without cardprof."""

import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from cardprof.agent.jit import java as java_agent
from cardprof.agent.processes.users import User
from cardprof.common.native import native_path
from cardprof.common.runtimes.languages import JAVA_AGENT
from cardprof.proto.raw_pb2 import Announcement
from cardprof.results.raw import records_with
from cardprof.symbols.jit.collector import CollectorReader
from cardprof.symbols.jit.events import Loaded
from support import needs
from support.product import AS_NOBODY, wait_for

pytestmark = pytest.mark.runtimes


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    subprocess.run([needs.tool("javac"), "-d", folder, needs.PROGRAMS / "Reload.java"], check=True)
    return folder


def test_the_declared_interface_is_the_jdks(compile_c):
    include = Path(needs.tool("javac")).resolve().parents[1] / "include"
    folders = (include, include / "linux", needs.ROOT / "agent/shims")
    subprocess.run(compile_c("jvmti_abi_check.c", *(f"-I{f}" for f in folders)), check=True)


def test_a_bad_flag_is_refused(cardprof):
    result = cardprof.record("--", needs.tool("java"), "-XX:+NoSuchFlag", "-version", status=1)
    assert "Unrecognized VM option 'NoSuchFlag'" in result.process.stderr


def test_the_frame_pointer_is_the_only_flag_that_changes(cardprof):
    """Others would hide a mistyped flag, or keep the JVM from freeing code."""
    command = (needs.tool("java"), "-XX:+PrintFlagsFinal", "-version")
    alone = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    recorded = cardprof.record("--", *command).process.stdout.splitlines()
    changed = {line.split()[1] for line in set(alone) ^ set(recorded)}
    assert changed - {"SharedBaseAddress"} == {"PreserveFramePointer"}  # That address is random.


def addresses_by_class(result):
    """Returns where the compiled versions of Early's and Late's method started."""
    raw, addresses = result.path / "raw/0.chunks", {"Early": set(), "Late": set()}
    reader = CollectorReader(None)
    for record in records_with(raw, b""):
        if record.HasField("announcement") and record.announcement.way == Announcement.COLLECTOR:
            for event in reader.feed(record.announcement.data, None):
                for name, starts in addresses.items():
                    if isinstance(event, Loaded) and f"Reload${name}".encode() in event.load.name:
                        starts.add(event.start)
    return addresses


def test_code_is_freed_and_a_reused_address_gets_the_name_of_its_time(cardprof, classes):
    command = ("java", "-XX:+UseSerialGC", "-XX:ReservedCodeCacheSize=3m", "-cp", classes, "Reload")
    result = cardprof.record("--", *command, status=3)
    assert set.intersection(*addresses_by_class(result).values())
    rows = result.rows("report", "--group-by", "thread,function", "--module", "[Dynamic]")
    rows = [row for row in rows if ".applyAsLong(long)" in row["function"]]
    assert sum(row["samples"] for row in rows) > 300
    assert all(row["function"].startswith(f"long Reload${row['thread']}/") for row in rows)
    assert sum(row["share"] for row in result.rows("why", "--module", "[Dynamic]")) <= 0.01
    assert "Interpreter" in result.by()
    assert not result.by("category")["kernels"]

    source = (needs.PROGRAMS / "Reload.java").read_text()
    hot_line = source[: source.index("The hot line")].count("\n") + 1
    rows = result.rows("report", "--group-by", "function,line")
    rows = [row for row in rows if "Reload$Early" in row["function"]]
    on_hot_line = sum(row["samples"] for row in rows if row["line"] == hot_line)
    assert on_hot_line > 0.9 * sum(row["samples"] for row in rows)


def test_the_agent_changes_no_compiled_code_and_names_it_as_the_jvm_does(cardprof, tmp_path):
    """With -Xbatch a JVM compiles the same methods each time, and its perf map has their sizes."""
    flags = ("-Xbatch", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit")
    flags += ("-XX:+PreserveFramePointer", "-XX:+UseSerialGC")
    command = ["sh", "-c", 'echo $$; exec "$@"', "-", needs.tool("java"), *flags]
    command += ["-m", "jdk.jdeps/com.sun.tools.javap.Main", "-c", "java.lang.String"]

    def compiled(output):
        perf_map = Path(f"/tmp/perf-{output.split()[0]}.map")
        methods = re.findall(r"^\S+ (\S+) (\S+ [\w.$]+\(.*\))$", perf_map.read_text(), re.MULTILINE)
        perf_map.unlink()
        return set(methods)

    alone = compiled(subprocess.check_output(command, text=True, cwd=tmp_path))
    result = cardprof.record("-F", 5000, "--", *command)
    assert len(alone) > 200
    # Two runs alone differ in up to 1%, because the JDK orders its sets at random.
    assert len(compiled(result.process.stdout) & alone) > 0.98 * len(alone)
    names = {name for name in result.by("function", "--module", "[Dynamic]") if " java." in name}
    assert len(names & {name for _, name in alone}) > 0.8 * len(names) > 0


def test_a_jvm_that_writes_a_class_archive_still_does(cardprof, tmp_path):
    result = cardprof.record("--", needs.tool("java"), "-XX:ArchiveClassesAtExit=a.jsa", "-version")
    assert (tmp_path / "a.jsa").exists()
    assert "A JVM ran without cardprof's agent" in result.notes()


@pytest.mark.parametrize("flag", ["-XX:ArchiveClassesAtExit", "-Xshare:dump -XX:SharedArchiveFile"])
def test_a_descendant_that_writes_a_class_archive_still_does(cardprof, tmp_path, flag):
    (tmp_path / "options").write_text(f"{flag}=a.jsa")
    cardprof.record("--", "sh", "-c", f"{needs.tool('java')} @options -version")
    assert (tmp_path / "a.jsa").exists()


def test_a_descendant_that_cannot_see_the_agent_runs_and_is_explained(cardprof, classes):
    needs.root()
    hidden = ("unshare", "-m", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"')
    folder = Path(native_path(JAVA_AGENT)).parent
    result = cardprof.record("--", *hidden, folder, "java", "-cp", classes, "Reload", status=3)
    assert "a container or a chroot" in result.notes("why")


def test_a_descendant_has_names_and_leaves_no_socket_when_it_is_killed(cardprof, classes):
    script = f"echo $$; ulimit -t 1; exec java -cp {classes} Reload"  # Linux then sends SIGKILL.
    result = cardprof.record("--", "sh", "-c", script, status=137)
    assert any("Reload$" in name for name in result.by())
    assert "Interpreter" in result.by()
    assert not Path(f"/tmp/.java_pid{result.process.stdout.split()[0]}").exists()


def test_a_jvm_that_outlives_the_session_stops_announcing(cardprof, tmp_path):
    subprocess.run([needs.tool("javac"), "-d", tmp_path, needs.PROGRAMS / "Survivor.java"])
    script = """java Survivor >/dev/null 2>&1 & echo $!
        until [ -e ready ] && grep -q cardprof-code-log /proc/$!/maps; do sleep .1; done; sleep 1"""
    pid = cardprof.record("--", "sh", "-c", script).process.stdout.strip()
    try:
        (log,) = (f for f in Path(f"/proc/{pid}/fd").iterdir() if "code-log" in os.readlink(f))
        with log.open("rb", buffering=0) as file:
            before = struct.unpack("24x2Q", os.pread(file.fileno(), 40, 0))
            (tmp_path / "go").touch()
            wait_for((tmp_path / "done").exists)
            # Neither are records written, nor are any made and then dropped.
            assert struct.unpack("24x2Q", os.pread(file.fileno(), 40, 0)) == before
        assert before[0] > 0 and log.stat().st_blocks * 512 <= 65536
    finally:
        (tmp_path / "go").touch()
        (tmp_path / "end").touch()


def test_the_launched_jvm_passes_on_no_option_that_another_could_refuse(cardprof, tmp_path):
    (source := tmp_path / "Parent.java").write_text(
        "class Parent { public static void main(String[] words) throws Exception {"
        " new ProcessBuilder(words).inheritIO().start().waitFor(); } }"
    )
    command = ("java", source, "printenv", "JAVA_TOOL_OPTIONS")
    result = cardprof.record("--env", "JAVA_TOOL_OPTIONS=-Da=b", "--", *command)
    assert result.process.stdout == "-XX:+PreserveFramePointer -XX:+StartAttachListener -Da=b\n"


@pytest.mark.parametrize("folder", ["with spaces", 'a"quote', "a=b", "it's", "private"])
def test_a_jvm_of_any_user_loads_the_agent_wherever_it_is_installed(monkeypatch, tmp_path, folder):
    needs.root()
    public = Path("/var/tmp", f"cardprof-test-{os.getpid()}")
    (installed := public / folder).mkdir(parents=True)
    try:
        installed.chmod(0o700 if folder == "private" else 0o755)
        for name in (JAVA_AGENT, "libcardprof_jvmti.so"):
            shutil.copy(native_path(name), installed)
        monkeypatch.setattr(java_agent, "native_path", lambda name: installed / name)
        monkeypatch.setattr(java_agent, "_PUBLIC_COPIES", public / "copies")
        options = java_agent.JavaAgent(print, User.current()).options(os.environb, [b"java"], b"/")
        assert b"-agentpath:" in options
        command = [*AS_NOBODY, needs.tool("java"), "-XX:-UsePerfData", "-version"]
        subprocess.run(command, env=os.environb | {b"JAVA_TOOL_OPTIONS": options}, check=True)
    finally:
        shutil.rmtree(public)


def test_a_jvm_starts_where_only_the_loader_can_be_loaded(tmp_path):
    """That is so under musl, and under an older glibc than the agent was built with."""
    loader = shutil.copy(native_path(JAVA_AGENT), tmp_path)
    subprocess.run([needs.tool("java"), f"-agentpath:{loader}", "-version"], check=True)
    needed = subprocess.check_output([needs.tool("readelf"), "-dV", loader], text=True)
    assert "NEEDED" not in needed
    assert "GLIBC" not in needed
