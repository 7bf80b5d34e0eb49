"""A client that shares no code with ours, and learns the protocol by reflection."""

import re

import kaldi_native_io

from tests.support.checkout import ROOT, SAMPLE, program, run


def test_the_call_in_the_docs_fetches_the_right_matrix(serve, tmp_path):
    for name in ("grpcurl", "jq"):
        program(name)
    page = (ROOT / "docs/protocol.md").read_text()
    commands, shown = re.search(r"```sh\n(grpcurl .*?)```\s*```text\n(.*?)```", page, re.DOTALL).groups()
    before, after = commands.split("127.0.0.1:7150")

    printed = run("bash", "-eo", "pipefail", "-c", before + serve(SAMPLE).address + after, cwd=tmp_path)

    assert printed == shown
    with kaldi_native_io.RandomAccessFloatMatrixReader(f"ark:{SAMPLE}/feats.ark") as oracle:
        assert (tmp_path / "cards-001.f32").read_bytes() == oracle["cards-001"].tobytes()
