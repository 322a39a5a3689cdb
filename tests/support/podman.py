"""podman with a store of its own, an image that is built here, and no network."""

import os
import subprocess
from contextlib import contextmanager

from support import container, needs

IMAGE = "localhost/debian"
_ENGINE = """
[containers]
netns = "none"
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "runc"
tmp_dir = "{folder}/tmp"
"""
_STORAGE = '[storage]\ndriver = "overlay"\ngraphroot = "{folder}/graph"\nrunroot = "{folder}/run"\n'


class Podman:
    def __init__(self, folder):
        needs.root(), needs.tool("podman"), needs.tool("runc")
        (folder / "engine.conf").write_text(_ENGINE.format(folder=folder))
        (folder / "storage.conf").write_text(_STORAGE.format(folder=folder))
        self.variables = {
            "CONTAINERS_CONF": str(folder / "engine.conf"),
            "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
            "DOCKER_HOST": f"unix://{folder}/no-docker.sock",
        }
        self.env = os.environ | self.variables

    def __call__(self, *words):
        command = ["podman", *map(str, words)]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


@contextmanager
def with_image(folder):
    podman = Podman(folder)
    try:
        podman("import", "--quiet", container.image(), IMAGE)
        yield podman
    finally:
        podman("rm", "--all", "--force", "--time", 0)
        podman("rmi", "--all", "--force")
        subprocess.run(["umount", folder / "graph/overlay"], capture_output=True)
