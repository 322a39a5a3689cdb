"""Small programs and libraries, and the tools that take them apart."""

import hashlib
import shutil
import subprocess

from support import needs

SHARED = ("-shared", "-fPIC")
NO_BUILD_ID = "-Wl,--build-id=none"


def library(name):
    return f'#include "spin.h"\nAPART void {name}(double ms) {{ SPIN(ms); }}\n'


def tool(name, *arguments, **options):
    command = [needs.tool(name), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def copied(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    return target


def split_debug(program, debug_file, *options, link=False):
    """Strips the program, and leaves what it lost in `debug_file`."""
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    tool("objcopy", "--only-keep-debug", *options, program, debug_file)
    tool("objcopy", "--strip-all", *[f"--add-gnu-debuglink={debug_file}"] * link, program)


def build_id(path):
    return tool("readelf", "-n", path).partition("Build ID: ")[2].split()[0]


def raw_digest(result):
    files = sorted((result.path / "raw").iterdir())
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
