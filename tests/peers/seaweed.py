"""SeaweedFS, a real S3 server, with every port on loopback and keys that mean nothing."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.peers.processes import environment, eventually, listening, program, tethered

BUCKET = "traces"
_KEY, _SECRET, _REGION = "dummy-key", "dummy-secret", "us-east-1"
_SERVICES = ("master", "volume", "filer", "s3")


def variables(port):
    """All that a client needs, so that it never looks for a region or keys elsewhere."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": _KEY,
        "AWS_SECRET_ACCESS_KEY": _SECRET,
        "AWS_SESSION_TOKEN": "",
        "AWS_REGION": _REGION,
        "AWS_DEFAULT_REGION": _REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }


def _reserved_ports(count):
    """They must still be free at a restart, so they are below those that the system hands out.

    The socket holds the first port of their block, which keeps other tests out of it.
    """
    for first in range(21000, 32000, count + 1):
        with contextlib.suppress(OSError), contextlib.ExitStack() as reserving:
            reservation = reserving.enter_context(socket.create_server(("127.0.0.1", first)))
            for port in (ports := range(first + 1, first + 1 + count)):
                socket.create_server(("127.0.0.1", port)).close()
            reserving.pop_all()
            return reservation, ports
    raise OSError("no block of ports is free")


class Seaweed:
    """It has the bucket `url`. A client needs `variables` in its environment."""

    def __init__(self, folder):
        self._folder, self._process = Path(folder), None
        self._weed = program("conda/bin/weed")
        names = [f"{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
        self._reservation, ports = _reserved_ports(len(names))
        self._ports = dict(zip(names, ports, strict=True))
        self.url, self.variables = f"s3://{BUCKET}", variables(self._ports["s3.port"])
        keys = [{"accessKey": _KEY, "secretKey": _SECRET}]
        user = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (self._folder / "s3.json").write_text(json.dumps({"identities": [user]}))

    def filesystem(self):
        """A client that shares no code with WarpForge."""
        from pyarrow.fs import AwsStandardS3RetryStrategy, S3FileSystem

        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        return S3FileSystem(
            access_key=_KEY,
            secret_key=_SECRET,
            region=_REGION,
            endpoint_override=self.variables["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
            request_timeout=60,
            retry_strategy=AwsStandardS3RetryStrategy(1),
        )

    def start(self):
        """Also after `kill`, with the same ports and objects. Returns once it takes writes.

        That is after 3 s with version 4.09. 4.18 holds writes back for 15 s, with no option.
        """
        options = self._ports | {
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 64,
            "volume.minFreeSpace": "1MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.ip.bind": "127.0.0.1",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "s3.config": "s3.json",
        }
        log = self._folder / "log"
        with log.open("a") as output:
            self._process = tethered(
                [self._weed, "server", *(f"-{name}={value}" for name, value in options.items())],
                cwd=self._folder,
                # It would wait for more volume servers before it made a second volume.
                env=environment(self._folder, WEED_MASTER_VOLUME_GROWTH_COPY_1="1"),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        eventually(lambda: self._process.poll() is not None or self._takes_writes(), 180)
        assert self._takes_writes(), log.read_text()[-4000:]

    def _takes_writes(self):
        if not listening(self._ports["s3.port"]):
            return False
        try:
            client = self.filesystem()
            client.create_dir(BUCKET)
            with client.open_output_stream(f"{BUCKET}/.ready") as file:
                file.write(b"ready")
        except OSError:
            return False
        return True

    def kill(self):
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            for service in _SERVICES:  # It has no option for where these go.
                port = self._ports[f"{service}.port.grpc"]
                Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink(missing_ok=True)


@contextlib.contextmanager
def seaweed():
    with tempfile.TemporaryDirectory() as folder:
        server = Seaweed(folder)
        try:
            server.start()
            yield server
        finally:
            server.kill()
            server._reservation.close()
