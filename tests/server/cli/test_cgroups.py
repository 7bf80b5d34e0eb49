"""The limits on memory follow the cgroup's. The kernel's files are copies of their formats, in a folder."""

import sys

import numpy as np
import pytest

import kio_client as kio
from kio_server.cli import cgroups
from kio_server.cli.settings import gather
from kio_server.engine.limits import GIB, MIB, Limits
from tests.support.archives import write_table

V1, V2 = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw,nsdelegate"
LAYOUTS = {
    "v2 in a container": ("0::/", "/", V2, {"memory.max": 500}, 500),
    "v2 with no limit": ("0::/a", "/", V2, {"a/memory.max": "max"}, None),
    "v2 under a slice": ("0::/a/b:c", "/", V2, {"a/memory.max": 500, "a/b:c/memory.max": 900}, 500),
    "v1 on a host": ("5:cpu:/\n4:memory:/a\n0::/", "/", V1, {"a/memory.limit_in_bytes": 500}, 500),
    "v1 in a container": ("4:memory:/docker/1f", "/docker/1f", V1, {"memory.limit_in_bytes": 500}, 500),
    "v1 of another container": ("4:memory:/a", "/docker/1f", V1, {"memory.limit_in_bytes": 500}, None),
}


def lay_out(folder, groups, root, filesystem, files):
    (folder / "cgroup").write_text(groups + "\n")
    (folder / "mountinfo").write_text(
        f"22 1 8:1 / / rw - ext4 /dev/sda1 rw\n40 22 0:36 {root} {folder}/fs rw shared:9 - {filesystem}\n"
    )
    for name, limit in files.items():
        (folder / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "fs" / name).write_text(f"{limit}\n")


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_limit_is_found(tmp_path, monkeypatch, name):
    *layout, expected = LAYOUTS[name]
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    assert cgroups.memory_limit() is None
    lay_out(tmp_path, *layout)
    assert cgroups.memory_limit() == expected


def test_workers_share_half_of_it_unless_a_limit_is_given():
    limits = gather({"root": ".", "workers": "2", "max_index_bytes": "5GiB"}, {}, 13 * GIB).limits
    assert limits == Limits(max_index_bytes=5 * GIB, max_inflight_bytes=2 * GIB, max_recording_bytes=GIB // 4)
    assert gather({"root": "."}, {}, 2**63 - 4096).limits == Limits()  # this is how v1 says "no limit"


IN_A_CGROUP = """
import pathlib, sys
from kio_server.cli import cgroups, main

cgroups.PROCESS = pathlib.Path(sys.argv[5])
del sys.argv[1:4]
main()
"""


def test_a_server_refuses_what_its_cgroup_has_no_room_for(serve, tmp_path):
    lay_out(tmp_path, "0::/", "/", V2, {"memory.max": 13 * MIB})
    write_table(tmp_path / "x.ark", {"large": np.ones((MIB, 2), np.float32)})
    server = serve(tmp_path, prefix=[sys.executable, "-c", IN_A_CGROUP])
    with pytest.raises(kio.LimitError, match=f"limit of {4 * MIB:,} bytes"):
        dict(kio.read(f"{server.url}/x.ark"))
