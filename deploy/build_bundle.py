#!/usr/bin/env python3
"""Builds the bundle that `cardprof card install` puts on cards which have no pip or internet."""

import argparse
import json
import tempfile
import zipfile
from pathlib import Path

import wheels

PYTHONS = ("3.11", "3.12", "3.13", "3.14")


def build(output: Path, architectures: list[str], pythons: list[str], scratch: Path) -> None:
    """Writes the bundle: a zip that installs the agent when Python runs it.

    daemon/cardprof/daemon/cards/bundle.py reads it too.
    """
    files = {f"system/{path.name}": path for path in (wheels.DEPLOY / "agent").glob("*")}
    files["__main__.py"] = wheels.DEPLOY / "card_setup.py"
    files["environment.py"] = wheels.DEPLOY / "environment.py"
    targets = {}
    for architecture in architectures:
        cardprof_wheel = wheels.build_cardprof(architecture, scratch)
        for python in pythons:
            target = f"{wheels.MACHINES[architecture]} {python}"
            needed = wheels.download(
                wheels.agent_requirements(), architecture, python, scratch / target
            )
            chosen = {f"wheels/{path.name}": path for path in (cardprof_wheel, *needed)}
            targets[target] = list(chosen)
            files |= chosen
    manifest = {"format": 1, "version": wheels.PROJECT["version"], "targets": targets}
    output.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(output, "w", strict_timestamps=False) as bundle:
        bundle.writestr("manifest.json", json.dumps(manifest, indent=1))
        for name, path in sorted(files.items()):
            bundle.write(path, name)


def main() -> None:
    default = wheels.ROOT / f"dist/cardprof-agent-{wheels.PROJECT['version']}.bundle"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=default,
        metavar="FILE",
        help="Write the bundle to this file. By default it goes into dist/.",
    )
    wheels.add_architecture_flag(parser)
    parser.add_argument(
        "--python",
        action="append",
        metavar="X.Y",
        help="Build for this version of Python. The flag may be repeated. "
        f"The default is {', '.join(PYTHONS)}.",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        architectures = arguments.arch or list(wheels.MACHINES)
        build(arguments.output, architectures, arguments.python or list(PYTHONS), Path(scratch))
    print(arguments.output)


if __name__ == "__main__":
    main()
