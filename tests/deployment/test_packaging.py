"""kio as users get it: installed into an empty environment, and run far from the checkout."""

import os
import shutil
import sys
import venv

import pytest

from tests.support.checkout import ROOT, SAMPLE, run

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


@pytest.fixture
def source(tmp_path):
    """What a clone would hold. A build in the checkout would pick up the products of earlier builds."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (copy := tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy)
    return tmp_path / "source"


@pytest.fixture
def demo(tmp_path):
    """`demo(requirement)` installs it, checks what `kio demo` shows, and returns the name of the kernels."""

    def install_and_run(requirement, **variables):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment.pop("KIO_KERNELS", None)
        venv.create(tmp_path / "venv", symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"]
        run(*pip, "install", "--no-compile", requirement, env=environment | variables)
        shutil.rmtree(tmp_path / "source")
        shown = run(tmp_path / "venv/bin/kio", "demo", cwd=tmp_path, env=environment)
        for key, frames in map(str.split, (SAMPLE / "utt2num_frames").read_text().splitlines()):
            assert f"{key}  {frames} x 80 float32" in shown
        return shown.partition("(kernels: ")[2].partition(")")[0]

    return install_and_run


def test_a_wheel_built_from_the_sdist(source, demo, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    assert ("-cp311-abi3-" if sys.version_info >= (3, 11) else "-cp310-cp310-") in wheel.name
    assert demo(wheel).startswith("C, ")


def test_a_git_url(source, demo):
    git = ["git", "-C", source, "-c", "user.name=kio", "-c", "user.email=kio@example.org"]
    for step in ("init", "add .", "commit --no-gpg-sign --message source"):
        run(*git, *step.split())
    assert demo(f"git+{source.as_uri()}").startswith("C, ")


def test_with_no_compiler(source, demo):
    assert demo(source, CC="no-such-compiler") == "numpy"
