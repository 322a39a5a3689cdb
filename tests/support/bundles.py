"""Bundles, and Debian 11 systems without Python on which to run them."""

import fcntl
import hashlib
import subprocess
import tarfile

from support import needs
from support.product import Cardprof

_BARE = ("coreutils", "dash", "findutils", "gzip", "tar")


def keeping_parts(cardprof):
    """Lets a runner use the parts and bundles that earlier tests have fetched and built."""
    (kept := needs.TOOLS / "bundles").mkdir(parents=True, exist_ok=True)
    (cardprof.home / "cache").mkdir(exist_ok=True)
    (cardprof.home / "cache/bundles").symlink_to(kept)
    return cardprof


def written(architecture, folder):
    keeping_parts(Cardprof(folder)).run("card", "bundle", "--arch", architecture, "-o", "agent.tgz")
    return folder / "agent.tgz"


def of_another_release(bundle, folder, file, old, new):
    """A copy of the bundle with a change to one of cardprof's files, and another stamp."""
    with tarfile.open(bundle) as archive:
        archive.extractall(folder / "next")
    (top,) = (folder / "next").iterdir()
    path, manifest = top / "lib/packages" / file, top / "bundle.json"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    stamp = hashlib.sha256(new.encode()).hexdigest()[:16]
    manifest.write_text(f'{manifest.read_text().partition("stamp")[0]}stamp":"{stamp}"}}')
    with tarfile.open(folder / "next.tgz", "w:gz", compresslevel=1) as archive:
        for part in sorted(top.iterdir(), key=lambda part: part != manifest):
            archive.add(part, f"{top.name}/{part.name}")
    return folder / "next.tgz"


def debian_11(architecture, *packages):
    """A tar of a root with a shell and these packages. It has no Python and no libstdc++."""
    needs.root()
    wanted = ",".join((*_BARE, *packages))
    name = f"debian-11-{architecture}-{hashlib.sha256(wanted.encode()).hexdigest()[:12]}"
    (folder := needs.TOOLS / name).mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "root.tar").exists():
            targets = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
            mirror = subprocess.check_output(["apt-get", *targets], text=True).split()[0]
            unwanted = "usr/share/doc usr/share/locale usr/lib/*/gconv usr/lib/*/libstdc++*"
            command = [
                *(needs.tool("mmdebstrap"), "--quiet", "--mode=root", "--variant=extract"),
                *(f"--architectures={architecture}", f"--include={wanted}"),
                "--skip=check/qemu,chroot/mount",
                '--aptopt=Acquire::Check-Valid-Until "false"',
                f'--extract-hook=cd "$1" && rm -rf {unwanted} && mkdir -p dev proc sys tmp run',
                *("bullseye", folder / "partial.tar", f"deb {mirror} bullseye main"),
            ]
            subprocess.run(command, check=True)
            (folder / "partial.tar").rename(folder / "root.tar")
    return folder / "root.tar"
