"""Running cardprof as a user without privileges."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support import needs
from support.product import AS_NOBODY, BIN, Cardprof


@contextmanager
def public_folder():
    """pytest's own folders are closed to other users."""
    folder = Path(tempfile.mkdtemp(prefix="cardprof-test-"))
    folder.chmod(0o777)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def unprivileged(folder, bin_folder=BIN):
    prefix = AS_NOBODY if os.geteuid() == 0 else ()
    check = [*prefix, bin_folder / Path(sys.executable).name, "-c", "import cardprof.cli.main"]
    if subprocess.run(check, cwd="/", capture_output=True).returncode:
        needs.missing("an installation that other users can read")
    cardprof = Cardprof(folder, bin_folder, prefix)
    cardprof.home.chmod(0o777)
    cardprof.env |= {"HOME": str(cardprof.home), "XDG_CACHE_HOME": str(cardprof.home / "xdg")}
    return cardprof
