"""Ordinary binaries in the situations where profilers give no names, or wrong ones."""

import lzma
import re
import shutil
import subprocess
from collections import Counter

import pytest

from support import needs
from support.binaries import NO_BUILD_ID, SHARED, build_id, copied, library, split_debug, tool
from support.product import Recording, assert_three_to_one
from support.users import public_folder, unprivileged

pytestmark = pytest.mark.slow

OTHER_BUILD = ("-DHEAVY=other_heavy", "-DLIGHT=other_light")
either_identity = pytest.mark.parametrize("identity", ["-Wl,--build-id", NO_BUILD_ID])


def assert_unnamed(result, module, reason, least=0.85):
    top = result.rows("why")[0]
    assert (top["module"], top["reason"].partition(":")[0]) == (module, reason)
    assert top["share"] >= least * result.user_share() > 0
    assert re.fullmatch(rf"{re.escape(module)}\+0x[0-9a-f]+", result.rows()[0]["function"])
    return top


@pytest.mark.parametrize("flags", [("-pie",), ("-no-pie",), ("-static",)])
def test_file_offsets_that_differ_from_addresses(cardprof, compile_c, flags):
    needs.tool("ld.lld")
    program = compile_c("three_to_one.c", "-fuse-ld=lld", "-Wl,-z,max-page-size=65536", *flags)
    assert_three_to_one(cardprof.record("--", program).by())


@either_identity
def test_a_program_rebuilt_after_the_run_keeps_its_old_names(cardprof, compile_c, identity):
    result = cardprof.record("--", compile_c("three_to_one.c", identity))
    compile_c("three_to_one.c", identity, *OTHER_BUILD)
    result.resolve("--reset-search-dirs")
    shutil.rmtree(result.path / "index")
    assert_three_to_one(result.by())


@either_identity
def test_a_program_replaced_while_it_runs_keeps_its_own_names(cardprof, compile_c, identity):
    other = compile_c("three_to_one.c", identity, *OTHER_BUILD, name="other")
    program = compile_c("three_to_one.c", identity)
    script = (
        f"{program} & until [ /proc/$!/exe -ef {program} ]; do :; done; mv {other} {program}; wait"
    )
    result = cardprof.record("--", "sh", "-c", script)
    assert_three_to_one(result.by("function", "--process", "three_to_one"))


@either_identity
@pytest.mark.parametrize("privileged", [True, False])
def test_a_library_deleted_right_after_dlopen(cardprof, compile_c, identity, privileged):
    built = compile_c(library("heavy") + library("light"), *SHARED, identity, name="gone.so")
    with public_folder() as folder:
        runner = cardprof if privileged else unprivileged(folder)
        loader, gone = (copied(file, folder / file.name) for file in (compile_c("loader.c"), built))
        built.unlink()
        result = runner.record("--", loader, "delete", gone, "heavy", 300, gone, "light", 100)
        assert_three_to_one(result.by())
        shutil.rmtree(runner.home / "cache", ignore_errors=True)
        result.resolve("--reset-search-dirs")
        assert_three_to_one(result.by())


def test_another_library_at_the_same_address(cardprof, compile_c):
    first, second = (compile_c(library(n), *SHARED, name=f"{n}.so") for n in ("heavy", "light"))
    result = cardprof.record(
        "--", compile_c("loader.c"), first, "heavy", 300, "close", second, "light", 100
    )
    assert len(set(result.process.stdout.split())) == 1
    assert_three_to_one(result.by())


@pytest.mark.parametrize("strip", ["--strip-all", "--discard-all"])
@pytest.mark.parametrize(
    "before",
    [
        "void exported(void) {}",
        r'__asm__(".text\n.globl exported\nexported:");',
        r'__asm__(".text\n.globl exported\n.type exported, %function\nexported: nop");',
    ],
)
def test_a_stripped_function_never_borrows_a_neighbours_name(cardprof, compile_c, before, strip):
    source = f"""#include "spin.h"
        {before}
        APART static void hidden(double ms) {{ SPIN(ms); }}
        void entry(double ms) {{ hidden(ms); }}"""
    built = compile_c(source, *SHARED, "-fno-toplevel-reorder", name="lib.so")
    tool("strip", strip, built)
    result = cardprof.record("--", compile_c("loader.c"), built, "entry", 200)
    assert_unnamed(result, "lib.so", "stripped")
    assert result.rows()[0]["share"] > 0.85 * result.user_share()  # One row for the function.
    assert "exported" not in result.by()


def test_wrong_and_stripped_files_do_not_end_the_search(cardprof, compile_c, tmp_path):
    wrong = compile_c("three_to_one.c", *OTHER_BUILD, name="a/three_to_one.debug")
    program = compile_c("three_to_one.c")
    split_debug(program, tmp_path / "c/deep/any name")
    copied(program, tmp_path / "b/three_to_one")
    result = cardprof.record("--search-dir", "a", "--search-dir", "b", "--", program)
    top = assert_unnamed(result, "three_to_one", "wrong build")
    verdicts = {tried["path"]: tried["verdict"] for tried in top["tried"]}
    assert build_id(wrong) in verdicts[str(wrong)] and build_id(program) in verdicts[str(wrong)]
    assert "stripped" in verdicts[str(tmp_path / "b/three_to_one")]

    result.resolve("--search-dir", "a", "--search-dir", "b", "--search-dir", "c")
    assert_three_to_one(result.by())
    assert f"{wrong} was rejected: wrong build" in result.notes("why")


def test_a_debuglink_counts_only_if_its_checksum_matches(cardprof, compile_c, tmp_path):
    program = compile_c("three_to_one.c", NO_BUILD_ID)
    split_debug(program, tmp_path / "right/linked.debug", link=True)
    split_debug(
        compile_c("three_to_one.c", NO_BUILD_ID, *OTHER_BUILD, name="o"), tmp_path / "linked.debug"
    )
    result = cardprof.record("--", program)
    assert "checksum" in str(assert_unnamed(result, "three_to_one", "wrong build")["tried"])
    result.resolve("--search-dir", "right")
    assert_three_to_one(result.by())


def test_without_a_build_id_the_unstripped_original_is_known_by_its_code(cardprof, compile_c):
    original = compile_c("three_to_one.c", NO_BUILD_ID, name="symbols/original")
    tool("strip", "-o", "program", original, cwd=cardprof.folder)
    assert_three_to_one(cardprof.record("--search-dir", "symbols", "--", "./program").by())


def test_symbols_only_in_minidebuginfo(cardprof, compile_c, tmp_path):
    program = compile_c("three_to_one.c")
    split_debug(program, mini := tmp_path / "mini")
    tool("objcopy", "--strip-debug", mini)
    mini.write_bytes(lzma.compress(mini.read_bytes()))
    tool("objcopy", f"--add-section=.gnu_debugdata={mini}", program)
    assert_three_to_one(cardprof.record("--", program).by())


@pytest.mark.parametrize("flags", [(), ("-Wl,-z,ibtplt",), ("-Wl,-z,now",), ("-fuse-ld=lld",)])
def test_time_in_plt_stubs(cardprof, compile_c, flags):
    if "-fuse-ld=lld" in flags:
        needs.tool("ld.lld")
    needs.machine("x86_64")
    callee = compile_c("void first(void) {} void tiny(void) {}", *SHARED, name="libtiny.so")
    source = """#include "spin.h"
        void first(void), tiny(void);
        int main(void) {
            first();
            while (cpu_ms() < 400) for (int i = 0; i < 100000; i++) tiny();
        }"""
    result = cardprof.record("-F", 4000, "--", compile_c(source, callee, *flags))
    shares = result.by()
    assert shares["tiny@plt"] > 0.01
    assert shares["main"] + shares["tiny"] + shares["tiny@plt"] > 0.9 * result.user_share() > 0.5
    assert not shares["_init"]


def test_time_in_the_vdso(cardprof, compile_c):
    source = """#include "spin.h"
        int main(void) {
            struct timespec now;
            while (cpu_ms() < 300)
                for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
        }"""
    result = cardprof.record("--", compile_c(source))
    top = result.rows("report", "--module", "[vdso]")[0]
    assert result.by("module")["[vdso]"] > 0.3
    assert "clock_gettime" in top["function"]


def test_two_static_functions_of_one_name_stay_apart(cardprof, compile_c, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.c").write_text(
            '#include "spin.h"\nAPART static void helper(double ms) { SPIN(ms); }\n'
            f"void {name}(double ms) {{ helper(ms); }}"
        )
    main = "void a(double), b(double); int main(void) { a(300); b(100); }"
    result = cardprof.record("--", compile_c(main, tmp_path / "a.c", tmp_path / "b.c"))
    rows = result.rows("report", "--top", "2")
    assert [(row["function"], row["where"]) for row in rows] == [
        ("helper", "a.c"),
        ("helper", "b.c"),
    ]
    assert_three_to_one(Counter({row["where"]: row["share"] for row in rows}), "a.c", "b.c")


def test_a_32_bit_program(cardprof, compile_c):
    needs.machine("x86_64")
    source = """
        __attribute__((noinline)) void heavy(void) { for (volatile int i = 0; i < 3000000; i++); }
        __attribute__((noinline)) void light(void) { for (volatile int i = 0; i < 1000000; i++); }
        void _start(void) {
            for (int i = 0; i < 60; i++) heavy(), light();
            __asm__("int $0x80" : : "a"(1), "b"(0));
        }"""
    program = compile_c(source, "-m32", "-nostdlib", "-static", "-falign-functions=64")
    try:
        subprocess.run([program], check=True)
    except OSError:
        pytest.skip("this Linux does not run 32-bit programs")
    result = cardprof.record("--", program)
    assert_three_to_one(result.by(), within=0.12)
    assert result.by(measure="total_share")["_start"] > 0.9


def test_a_result_keeps_its_names_on_another_machine(cardprof, compile_c, tmp_path):
    result = cardprof.record("--", program := compile_c("three_to_one.c"))
    program.unlink()
    shutil.rmtree(cardprof.home / "cache")
    moved = Recording(cardprof, result.path.rename(tmp_path / "moved"))
    assert_three_to_one(moved.by())
    shutil.rmtree(moved.path / "index")
    assert_three_to_one(moved.by())
    moved.resolve("--reset-search-dirs")
    assert_unnamed(moved, "three_to_one", "not found")


ENTERED_BY_RETURN = r"""#include "spin.h"
APART void work(void) { SPIN(200); }
void detour(void);
__asm__(".text\n"
        ".type detour, @function\n"
        "detour: lea resume(%rip), %rax; push %rax; jmp work\n"
        ".size detour, . - detour\n"
        ".fill 16, 1, 0xcc\n"
        ".type resume, @function\n"
        "resume: ret\n"
        ".size resume, 1\n");
int main(void) { detour(); }
"""


def test_a_function_s_start_may_serve_as_a_return_address(cardprof, compile_c):
    needs.machine("x86_64")
    rows = cardprof.record("--", compile_c(ENTERED_BY_RETURN)).rows()
    assert {row["function"]: row["total_share"] for row in rows}["resume"] > 0.9
