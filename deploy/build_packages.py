#!/usr/bin/env python3
"""Builds the Debian packages: cardprof for hosts, and cardprof-agent for cards.

Debian's own gRPC and protobuf are too old, so each package brings its libraries with it.
"""

import argparse
import compileall
import os
import py_compile
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import environment
import wheels

_PYTHON = Path("/usr/bin/python3")


@dataclass(frozen=True)
class Package:
    """One Debian package. `files` is the folder with its systemd files and its configuration."""

    name: str
    files: Path
    config: str
    requirements: list[str]
    summary: str
    recommends: str = ""
    starts: bool = True  # An agent cannot, until it has credentials.


PACKAGES = (
    Package(
        "cardprof",
        wheels.DEPLOY / "host",
        "config.yaml",
        wheels.PROJECT["dependencies"] + wheels.PROJECT["optional-dependencies"]["store"],
        "the command line and the host's daemon",
        recommends="openssh-client",
    ),
    Package(
        "cardprof-agent",
        wheels.DEPLOY / "agent",
        "agent.yaml",
        wheels.agent_requirements(),
        "the agent for a card",
        starts=False,
    ),
)


def _write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def _lay_out(package: Package, root: Path, python: str, chosen: list[Path]) -> None:
    """Puts the package's files under `root`, as they will be installed."""
    prefix = Path("/usr/lib", package.name)
    libraries = environment.make(root / prefix.relative_to("/"), _PYTHON, python, chosen)
    if python == "{}.{}".format(*sys.version_info):  # Otherwise postinst does it.
        mode = py_compile.PycInvalidationMode.CHECKED_HASH
        compileall.compile_dir(
            libraries, quiet=2, stripdir=str(root), prependdir="/", invalidation_mode=mode
        )
    # As after pip, the command is the wheel's entry program, with its script beside it.
    script = environment.script(prefix, wheels.PROJECT["scripts"][f"{package.name}-py"])
    _write(root / prefix.relative_to("/") / "bin" / f"{package.name}-py", script, 0o755)
    (root / "usr/bin").mkdir()
    (root / "usr/bin" / package.name).symlink_to(Path("../lib", package.name, "bin", package.name))
    for source, target in {
        f"{package.name}.service": f"lib/systemd/system/{package.name}.service",
        f"{package.name}.sysusers": f"usr/lib/sysusers.d/{package.name}.conf",
        f"{package.name}.tmpfiles": f"usr/lib/tmpfiles.d/{package.name}.conf",
        package.config: f"etc/cardprof/{package.config}",
    }.items():
        _write(root / target, (package.files / source).read_text())


def _describe(package: Package, root: Path, architecture: str, python: str, packager: str) -> None:
    """Writes the package's control files and maintainer scripts."""
    major, minor = map(int, python.split("."))
    fields = {
        "Package": package.name,
        "Version": wheels.PROJECT["version"],
        "Architecture": architecture,
        "Maintainer": packager,
        "Installed-Size": sum(path.lstat().st_size for path in root.rglob("*")) >> 10,
        "Depends": f"python3 (>= {python}), python3 (<< {major}.{minor + 1}), "
        f"libc6 (>= 2.{wheels.GLIBC_MINOR}), libstdc++6, systemd, init-system-helpers",
        "Recommends": package.recommends,
        "Section": "devel",
        "Priority": "optional",
        "Description": f"{wheels.PROJECT['description']}\n This is {package.summary}.",
    }
    _write(root / "DEBIAN/control", "".join(f"{k}: {v}\n" for k, v in fields.items() if v))
    _write(root / "DEBIAN/conffiles", f"/etc/cardprof/{package.config}\n")
    for template in (wheels.DEPLOY / "debian").iterdir():
        text = template.read_text().replace("@NAME@", package.name)
        text = text.replace("@STARTS@", "true" if package.starts else "false")
        _write(root / "DEBIAN" / template.name, text, 0o755)


def build(arguments: argparse.Namespace, architecture: str, scratch: Path) -> None:
    cardprof_wheel = wheels.build_cardprof(architecture, scratch)
    for package in (p for p in PACKAGES if arguments.only in (None, p.name)):
        root, downloads = scratch / package.name, scratch / f"{package.name}-wheels"
        needed = wheels.download(package.requirements, architecture, arguments.python, downloads)
        _lay_out(package, root, arguments.python, [cardprof_wheel, *needed])
        _describe(package, root, architecture, arguments.python, arguments.maintainer)
        path = arguments.output / f"{package.name}_{wheels.PROJECT['version']}_{architecture}.deb"
        wheels.run("dpkg-deb", "--root-owner-group", "-Zgzip", "-z4", "--build", root, path)
        print(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=wheels.ROOT / "dist",
        metavar="DIR",
        help="Write the packages to this folder. The default is dist/.",
    )
    wheels.add_architecture_flag(parser)
    parser.add_argument(
        "--python",
        default="3.11",
        metavar="X.Y",
        help="Build for this version of the target's python3. The default is Debian 12's, 3.11.",
    )
    parser.add_argument(
        "--maintainer",
        default="cardprof <root@localhost>",
        metavar="'NAME <MAIL>'",
        help="Name this maintainer in the packages.",
    )
    parser.add_argument(
        "--only", choices=[package.name for package in PACKAGES], help="Build only this package."
    )
    arguments = parser.parse_args()
    if not shutil.which("dpkg-deb"):
        sys.exit("dpkg-deb is missing; install dpkg")
    os.umask(0o022)
    arguments.output.mkdir(parents=True, exist_ok=True)
    for architecture in arguments.arch or wheels.MACHINES:
        with tempfile.TemporaryDirectory() as scratch:
            build(arguments, architecture, Path(scratch))


if __name__ == "__main__":
    main()
