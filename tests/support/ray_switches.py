"""The variables that keep a Ray cluster on loopback."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def ray_on_loopback():
    """An environment for a process that starts Ray."""
    with tempfile.TemporaryDirectory() as short_path:  # that of a Unix socket has at most 107 bytes
        # Without this file Ray asks the clouds' metadata hosts where it is, even with statistics off.
        Path(short_path, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield os.environ | {
            "HOME": short_path,
            "RAY_TMPDIR": short_path,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: take loopback, and look for no address
        }
