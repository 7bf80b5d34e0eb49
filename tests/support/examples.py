"""Runs the training examples as their docstrings say to."""

import json
import os
import socket
import subprocess
import sys

from tests.support.checkout import ROOT


def torchrun(example, processes, url, exp, *flags, meanwhile=lambda job: None):
    """Returns the steps that each rank logged in this run."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [f"--nproc-per-node={processes}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, ROOT / "examples" / example]
    job = subprocess.Popen([*command, url, exp, *flags], env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"})
    try:
        meanwhile(job)
        assert job.wait(timeout=150) == 0
    finally:
        job.terminate()
        job.wait()
    logs = [exp / f"rank{rank}.jsonl" for rank in range(processes)]
    steps = [list(map(json.loads, log.read_text().splitlines())) for log in logs]
    for log in logs:
        log.unlink()
    return steps
