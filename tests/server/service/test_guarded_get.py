"""`Get` answers from open tables and looks at no path, yet prefixes, confinement, limits and metrics hold."""

from contextlib import suppress

import grpc
import numpy as np
import pytest

from kio_client.wire import tables_pb2 as pb
from tests.support.archives import matrices, write_table
from tests.support.operation import call, connect, scrape

pytestmark = pytest.mark.usefixtures("page_cache")

KEY = b"utt00000"
STORED = matrices(3)[KEY.decode()].tobytes()
NOTHING = pb.Batch()


class Client:
    """Bare calls, since kio's own client follows a short answer with a Fetch."""

    def __init__(self, channel, token=""):
        self._channel = channel
        self._metadata = [("authorization", f"Bearer sesame-{token}")]

    def open(self, path):
        """The table at its version. A first Fetch opens its files, so that Get can read them."""
        container = pb.CONTAINER_SCP if path.endswith(".scp") else pb.CONTAINER_ARK
        table = pb.Table(container=container, path=path.encode())
        *_, description = self._call("Describe", pb.DescribeRequest(table=table, index=True))
        table.version = pb.Description.FromString(description).version
        with suppress(grpc.RpcError):
            self.fetch(table, KEY, b"second", skip_missing=True)
        return table

    def get(self, table, *keys, **fields):
        answers = self._call("Get", pb.FetchRequest(table=table, keys=keys, **fields))
        return pb.Batch.FromString(b"".join(answers))

    def fetch(self, table, *keys, **fields):
        return self._call("Fetch", pb.FetchRequest(table=table, keys=keys, **fields))

    def _call(self, method, request):
        return list(call(self._channel, method, request, metadata=self._metadata))


@pytest.fixture
def reader(channel):
    return Client(channel, "reader")


@pytest.fixture
def team(channel):
    return Client(channel, "team")


@pytest.mark.parametrize("path", ["private/x.ark", "private/x.scp", "team2/x.ark", "team/../x.ark"])
def test_a_table_that_another_token_opened_stays_outside_a_prefix(reader, team, path):
    table = reader.open(path)
    assert reader.get(table, KEY).payload == STORED
    assert reader.get(table, KEY, detail=pb.DETAIL_KEYS).keys == [KEY]
    assert reader.get(table, b"absent", skip_missing=True) != NOTHING
    assert team.get(table, KEY) == team.get(table, KEY, detail=pb.DETAIL_KEYS) == NOTHING
    assert team.get(table, b"absent", skip_missing=True) == NOTHING


@pytest.mark.parametrize(
    ("target", "served"),
    [("private/x.ark:9", True), ("{outside}/x.ark:9", False), ("{url}/team/x.ark:9", False)],
)
def test_it_stops_at_a_line_that_leads_outside(guarded, reader, team, tmp_path, target, served):
    path = f"team/{tmp_path.name}.scp"
    (guarded.root / path).write_text(f"utt00000 team/x.ark:9\nsecond {target.format(**vars(guarded))}\n")
    wide, narrow = reader.open(path), team.open(path)
    assert reader.get(wide, KEY, b"second").payload == STORED * (1 + served)
    assert team.get(wide, b"second") == team.get(narrow, b"second") == NOTHING
    start = team.get(narrow, KEY, b"second")
    assert start.payload == STORED
    with pytest.raises(grpc.RpcError) as caught:
        team.fetch(narrow, KEY, b"second", cursor=start.cursor)
    assert caught.value.code() == grpc.StatusCode.PERMISSION_DENIED


def test_a_version_opens_no_other_path(guarded, reader):
    table = reader.open("x.ark")  # a faithful copy of the one outside
    assert reader.get(table, KEY).payload == STORED
    for path in ("../outside/x.ark", f"{guarded.outside}/x.ark", "../outside/gone.ark", "tokens"):
        table.path = path.encode()
        assert reader.get(table, KEY) == NOTHING


def test_a_link_swapped_in_after_the_open(guarded, reader):
    write_table(ark := guarded.root / "swapped.ark", matrices(3))
    table = reader.open(ark.name)
    assert reader.get(table, KEY).payload == STORED
    ark.unlink()
    ark.symlink_to(guarded.outside / "x.ark")
    assert reader.get(table, KEY) == NOTHING


def test_limits_and_metrics(serve, tmp_path):
    entries = matrices(1) | {"second": np.ones((16, 16), np.float32)}
    write_table(tmp_path / "x.ark", entries, tmp_path / "x.scp")
    limits = ("--max-entry-bytes", 1000, "--max-request-keys", 4, "--max-request-bytes", 1000)
    server = serve(tmp_path, "--metrics-port", 0, *limits)
    with connect(server) as channel:
        client = Client(channel)
        table = client.open("x.scp")
        answers = [client.get(table, *keys) for keys in ([KEY] * 4, [KEY] * 5, [KEY, b"second"])]
        assert [answer.payload for answer in answers] == [STORED * 4, b"", STORED]
        counts = {
            "kio_calls_total Get": 3,
            "kio_call_seconds_count Get": 3,
            "kio_cancelled_calls_total Get": 0,
            "kio_entries_total Get": 5,
            "kio_bytes_total Get": sum(answer.ByteSize() for answer in answers),
            "kio_active_streams": 0,
        }
        assert scrape(server).items() >= counts.items()
        with pytest.raises(grpc.RpcError) as caught:
            client.get(table, b"k" * 1000)
        assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
