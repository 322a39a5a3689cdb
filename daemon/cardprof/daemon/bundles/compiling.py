"""Cross-compiles the agent's C for glibc 2.17, with the project's own CMake files."""

import os
import shlex
from pathlib import Path

from cardprof.daemon.bundles.parts import run, sources

_GLIBC = "2.17"
# Outlined atomics link in all of Zig's runtime, whose memcpy and sin a shim would then export.
_FLAGS = {"aarch64": "-Xarch_host -mno-outline-atomics"}  # Zig drops the bare flag.


def compile_into(root: Path, machine: str, tools: Path, scratch: Path) -> None:
    """Puts the commands into `root`/bin, and the rest into `root`/lib/packages/cardprof/_native."""
    zig = shlex.quote(str(tools / "ziglang/zig"))
    programs = {"cc": f"cc -target {machine}-linux-gnu.{_GLIBC}", "ar": "ar", "ranlib": "ranlib"}
    for name, words in programs.items():
        (scratch / name).write_text(f'#!/bin/sh\nexec {zig} {words} "$@"\n')
        (scratch / name).chmod(0o700)
    settings = {
        "FOR_BUNDLE": "ON",
        "SKBUILD_SCRIPTS_DIR": root / "bin",
        "CMAKE_INSTALL_PREFIX": root / "lib/packages",
        "CMAKE_BUILD_TYPE": "RelWithDebInfo",
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": machine,
        "CMAKE_MAKE_PROGRAM": tools / "bin/ninja",
        "CMAKE_C_COMPILER": scratch / "cc",
        "CMAKE_C_FLAGS": _FLAGS.get(machine, ""),
        "CMAKE_AR": scratch / "ar",
        "CMAKE_RANLIB": scratch / "ranlib",
        "CMAKE_LINK_DEPENDS_USE_LINKER": "OFF",
    }
    # The user's CFLAGS and include paths are for other machines.
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(tools / "cache"))
    environment = {"PATH": os.defpath, **caches}
    build = scratch / "build"
    for arguments in (
        ["-GNinja", f"-S{sources()}", f"-B{build}", *(f"-D{k}={v}" for k, v in settings.items())],
        ["--build", str(build), "--target", "install"],
    ):
        run(
            [tools / "cmake/data/bin/cmake", *arguments],
            failure=f"cannot compile the agent for {machine}",
            advice="--verbose shows all that the compiler wrote",
            environment=environment,
        )


def strip(path: Path, tools: Path) -> None:
    """Drops a binary's debug information, which is two thirds of Python and libstdc++."""
    lean = Path(f"{path}.lean")
    run(
        [tools / "ziglang/zig", "objcopy", "--strip-debug", path, lean],
        failure=f"cannot strip {path.name}",
        advice="--verbose shows more",
    )
    lean.chmod(0o700)
    lean.replace(path)
