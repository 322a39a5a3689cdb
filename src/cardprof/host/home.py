"""Where the host keeps its configuration, state, cache and socket."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Home(NamedTuple):
    """The folders of one user, or of the system's daemon."""

    config: Path
    state: Path
    cache: Path
    runtime: Path

    @classmethod
    def of_user(cls) -> "Home":
        """Returns the folder that CARDPROF_HOME names, or else the user's XDG folders."""
        if named := os.environ.get("CARDPROF_HOME"):
            root = Path(named).absolute()
            return cls(root, root, root / "cache", root)
        import platformdirs

        folders = platformdirs.PlatformDirs("cardprof")
        runtime = os.environ.get("XDG_RUNTIME_DIR")
        state = folders.user_state_path
        return cls(
            folders.user_config_path,
            state,
            folders.user_cache_path,
            Path(runtime, "cardprof") if runtime else state,
        )

    @classmethod
    def of_daemon(cls) -> "Home":
        """Returns the home in which this user's daemon runs.

        That is the system's for root and for the service's user, once the service is installed.
        """
        if os.environ.get("CARDPROF_HOME") or not SYSTEM.state.is_dir():
            return cls.of_user()
        return SYSTEM if os.geteuid() in (0, SYSTEM.state.stat().st_uid) else cls.of_user()

    @property
    def config_file(self) -> Path:
        return self.config / "config.yaml"

    @property
    def socket(self) -> Path:
        return self.runtime / "daemon.sock"

    @property
    def results(self) -> Path:
        return self.state / "results"

    @contextmanager
    def as_owner(self) -> Iterator[None]:
        """Makes root act as the system's daemon, so that the daemon owns what root writes."""
        if self is not SYSTEM or os.geteuid():
            yield
            return
        owner, group = self.state.stat(), os.getegid()
        os.setegid(owner.st_gid)
        os.seteuid(owner.st_uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(group)


SYSTEM = Home(
    *map(Path, ("/etc/cardprof", "/var/lib/cardprof", "/var/cache/cardprof", "/run/cardprof"))
)
