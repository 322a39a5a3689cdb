"""Lays wheels out as a virtual environment, without pip and without running its Python.

A package for another architecture cannot run its Python while it is built.
"""

import zipfile
from collections.abc import Iterable
from pathlib import Path


def make(folder: Path, python: Path, version: str, wheels: Iterable[Path]) -> Path:
    """Makes an environment in `folder`, and returns its site-packages. It may be moved later."""
    libraries = folder / f"lib/python{version}/site-packages"
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/python").symlink_to(python)
    (folder / "pyvenv.cfg").write_text(
        f"home = {python.parent}\ninclude-system-site-packages = false\n"
    )
    for source in wheels:
        with zipfile.ZipFile(source) as wheel:
            for entry in wheel.infolist():
                if ".data/scripts/" in entry.filename:
                    path = folder / "bin" / Path(entry.filename).name
                    path.write_bytes(wheel.read(entry))
                else:
                    path = Path(wheel.extract(entry, libraries))
                if entry.external_attr >> 16 & 0o100:
                    path.chmod(0o755)
    # Where a distribution's Python keeps compiled libraries apart.
    (folder / "lib64").symlink_to("lib")
    return libraries


def script(folder: Path, entry_point: str) -> str:
    """Returns a script that calls `entry_point`, and takes no notice of the PYTHON variables."""
    module, _, function = entry_point.partition(":")
    return f"#!{folder}/bin/python -I\nfrom {module} import {function}\n\n{function}()\n"
