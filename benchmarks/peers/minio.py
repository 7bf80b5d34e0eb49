"""A MinIO on loopback, with dummy keys. The tests use it too."""

from __future__ import annotations

import os
import socket
import subprocess
from pathlib import Path

from obstore.store import S3Store

KEY, SECRET = "dummykey", "dummysecret"
BUCKET, OTHER_BUCKET = "corpus", "corpus2"


def variables(port: int | str) -> dict[str, str]:
    """All that a client needs, so that it looks for credentials nowhere else."""
    return {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }


class Minio:
    """It keeps everything in `folder`, and has both buckets from the start."""

    def __init__(self, folder: Path) -> None:
        data = folder / "data"
        for bucket in (BUCKET, OTHER_BUCKET):
            (data / bucket).mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        off = dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        user = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
        self.process = subprocess.Popen(
            ["minio", "server", "--quiet", "--address", f"127.0.0.1:{self.port}", data],
            env=variables(self.port) | off | user | {"HOME": str(folder), "PATH": os.environ["PATH"]},
            stdout=subprocess.DEVNULL,
        )
        try:
            self.client().list_with_delimiter()  # it retries until MinIO is up
        except BaseException:
            self.close()
            raise

    def client(self) -> S3Store:
        return S3Store(
            BUCKET,
            access_key_id=KEY,
            secret_access_key=SECRET,
            region="us-east-1",
            endpoint=f"http://127.0.0.1:{self.port}",
            client_options={"allow_http": True},
            retry_config={"max_retries": 40},
        )

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
