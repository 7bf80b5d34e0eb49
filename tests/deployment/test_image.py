"""The real Dockerfile, built and run by buildah, which needs no engine and pulls no image."""

import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack

import kaldi_native_io
import numpy as np
import psutil
import pytest

from tests.support.checkout import ROOT, SAMPLE, program, run

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

URL = "kio://127.0.0.1"
SAVE = "import sys, numpy, kio_client; numpy.savez(sys.argv[2], **dict(kio_client.read(sys.argv[1])))"


class Container:
    """`beside` is a prefix that runs a command in its network, which has loopback and nothing else."""

    def __init__(self, buildah, beside):
        self.beside = beside
        self._buildah = buildah
        self._name = run(*buildah, "from", "--pull-never", "kio").strip()
        self.config = json.loads(run(*buildah, "inspect", "--type", "image", "kio"))["Docker"]["config"]

    def command(self, *words, flags=()):
        """The command that runs `words` inside, as the image's user and with the image's variables."""
        inside = [*self._buildah, "run", "--isolation", "chroot", *flags, self._name, "--", *words]
        return [*self.beside, *inside]


def import_debian(buildah, folder):
    run(program("debootstrap"), "--variant=minbase", "bookworm", folder)
    empty = run(*buildah, "from", "scratch").strip()
    run(*buildah, "add", empty, folder, "/")
    run(*buildah, "commit", "--rm", empty, "debian-base")


def wheel_mounts(folder):
    """The build knows nothing of this machine's package index, so its pip gets a folder of wheels."""
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    wanted += project["project"]["optional-dependencies"]["s3"]
    for_bookworm = ["--python-version", "3.11", "--only-binary", ":all:"]
    run(sys.executable, "-m", "pip", "download", *for_bookworm, "--dest", folder, *wanted)
    (folder / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    return ["--volume", f"{folder}:/wheels:ro", "--volume", f"{folder}/pip.conf:/etc/pip.conf:ro"]


@pytest.fixture
def container(tmp_path):
    if os.geteuid():
        pytest.skip("building an image needs root")
    store, network = tmp_path / "store", f"kio-image-{uuid.uuid4().hex[:8]}"
    buildah = [program("buildah"), "--storage-driver", "vfs", "--root", store, "--runroot", store / "run"]
    ip = program("ip")
    with ExitStack() as undo:
        store.mkdir()
        undo.callback(shutil.rmtree, store)  # gigabytes, which pytest would keep
        import_debian(buildah, store / "debian")
        flags = ["--isolation", "chroot", "--pull-never", "--format", "docker"]  # OCI has no HEALTHCHECK
        flags += ["--build-arg", "BASE=debian-base", *wheel_mounts(store / "wheels")]
        run(*buildah, "bud", *flags, "--tag", "kio", "--file", "docker/Dockerfile", ".", cwd=ROOT)
        run(ip, "netns", "add", network)
        undo.callback(run, ip, "netns", "delete", network)
        run(ip, "-n", network, "link", "set", "lo", "up")
        yield Container(buildah, [ip, "netns", "exec", network])


# One test, since each of xdist's workers would build an image of its own.
def test_the_image_serves_features(container, tmp_path):
    config = container.config
    entry_point = [*config["Entrypoint"], *config["Cmd"]]
    health_check = container.command(*config["Healthcheck"]["Test"][1:])
    (tmp_path / "tokens").write_text("secret\n")
    (tmp_path / "tokens").chmod(0o444)
    data = ["--volume", f"{SAMPLE}:/data:ro"]
    tokens = ["--volume", f"{tmp_path}/tokens:/etc/tokens:ro", "--env", "KIO_TOKEN_FILE=/etc/tokens"]
    trainer = [*container.beside, "env", "KIO_TOKEN=secret", sys.executable]

    assert "(kernels: C, " in run(*container.command("kio", "--version"))
    assert run(*container.command("sh", "-c", "command -v gcc cc pip || true")) == ""
    assert subprocess.run(health_check).returncode == 1

    unguarded = subprocess.run(container.command(*entry_point, flags=data), capture_output=True, timeout=60)
    assert unguarded.returncode == 2
    assert b"--token-file" in unguarded.stderr

    with subprocess.Popen(
        container.command(*entry_point, flags=data + tokens), stdout=subprocess.PIPE
    ) as runner:
        try:
            assert runner.stdout.readline().endswith(b":7150\n")
            server = next(each for each in psutil.Process(runner.pid).children(True) if each.name() == "kio")
            assert set(server.uids()) == set(server.gids()) == {7150}
            with open(f"/proc/{server.pid}/mounts") as mounts:
                assert re.search(r" /data \S+ ro,", mounts.read())

            run(*health_check)
            run(*trainer, "-c", SAVE, f"scp:{URL}/feats.scp", tmp_path / "read.npz")
            epochs = run(*trainer, ROOT / "docker/trainer.py", f"{URL}/")

            server.terminate()
            assert runner.wait(60) == 0
        finally:
            if runner.poll() is None:
                for process in psutil.Process(runner.pid).children(True):
                    process.kill()

    with kaldi_native_io.SequentialFloatMatrixReader(f"ark:{SAMPLE}/feats.ark") as oracle:
        expected = {key: matrix.copy() for key, matrix in oracle}
    np.testing.assert_equal(dict(np.load(tmp_path / "read.npz")), expected)
    frames = sum(map(len, expected.values()))
    assert epochs.splitlines() == [f"epoch {n}: {len(expected)} utterances, {frames} frames" for n in (0, 1)]
