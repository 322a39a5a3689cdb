"""A real S3 server on loopback: seaweedfs."""

import json
import socket
from contextlib import suppress

from pyarrow import fs

from support import needs
from support.product import wait_for
from support.services import free_port

KEY, SECRET = "cardprof-test-key", "cardprof-test-secret-7f3a"


class S3:
    url = "s3://profiles/fleet"

    def __init__(self, folder, spawn):
        self._folder, self._spawn = folder / "s3", spawn
        self._folder.mkdir()
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
        (self._folder / "users").write_text(
            json.dumps({"identities": [user | {"actions": ["Admin"]}]})
        )
        parts = ("master", "volume", "filer", "s3")
        self._ports = {
            f"-{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")
        }
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['-s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.start()

    def start(self):
        command = [
            needs.fetched("seaweedfs") / "bin/weed", "server", "-s3", f"-dir={self._folder}",
            "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0",
            "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=32",
            "-volume.minFreeSpace=0", "-master.electionTimeout=1s", "-s3.config=users",
            *(f"{flag}={port}" for flag, port in self._ports.items()),
        ]  # fmt: skip
        with (self._folder / "log").open("a") as log:
            self.process = self._spawn(command, cwd=self._folder, stdout=log, stderr=log)
        wait_for(self._takes_files, 120)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _takes_files(self):
        assert self.process.poll() is None, (self._folder / "log").read_text()[-2000:]
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self._ports["-s3.port"])).close()
            files = fs.S3FileSystem(
                endpoint_override=self.env["AWS_ENDPOINT_URL"],
                access_key=KEY,
                secret_key=SECRET,
                region="us-east-1",
                allow_bucket_creation=True,
            )
            files.create_dir("profiles")
            with files.open_output_stream("profiles/probe") as file:
                file.write(bytes(10_000))
            return True
        return False
