"""A proxy flips single bits of real exchanges: in HTTP/2's frames and headers, and in the messages."""

import random

import numpy as np
import pytest

import kio_client as kio
from kio_client.tables.routing import browse, route_tables
from kio_client.wire import tables_pb2 as pb
from kio_client.wire.checksums import CallChecksums, ChecksumChain, DamagedError
from tests.support.archives import matrices, write_table
from tests.support.operation import connect
from tests.support.proxies import DOWN, UP, Proxy

# A flip in a frame's length or stream number leaves a call waiting, until the silence is noticed.
QUICK = kio.Options(silence_timeout=0.5, connect_timeout=20)
FIELD = b"\xfa\x7f\x0cxxh3"
TABLE = matrices(4, rows=1, cols=2)


@pytest.fixture
def proxy(shared_server):
    with Proxy(shared_server) as proxy:
        yield proxy


@pytest.fixture
def folder(root, proxy):
    write_table(root / "x.ark", TABLE, root / "x.scp")
    return f"{proxy.url}/{root.name}"


def exchanges(folder):
    """Calls whose results can be compared with `==`."""
    spec, keys = f"scp:{folder}/x.scp", ["utt00002", "utt00001"]
    table = kio.open(spec, options=QUICK)
    cropped = kio.Dataset({"feats": spec}, options=QUICK).crop(1)
    [(backend, ref)] = route_tables(spec, "", QUICK)

    def missing():
        with pytest.raises(kio.MissingKeyError) as caught:
            table["utt00004"]
        return str(caught.value)

    return {
        "Read": lambda: [(key, value.tolist()) for key, value in kio.read(spec, options=QUICK)],
        "Get": lambda: [value.tolist() for value in table.get_many(keys)],
        "Fetch": lambda: cropped["utt00002"]["feats"].tolist(),
        "List": table.shapes,
        "Describe": lambda: len(kio.open(spec, options=QUICK)),
        "Load": lambda: kio.load(f"{folder}/x.ark:9", options=QUICK).tolist(),
        "Browse": lambda: browse(folder, QUICK),
        "Inspect": lambda: list(backend.inspect(ref, True)),
        "error": missing,
    }


def bits_of(exchange, proxy, direction):
    """How many bits the exchange takes on a connection that is in use."""
    exchange()
    before = proxy.passed[direction]
    exchange()
    return 8 * (proxy.passed[direction] - before)


def flip_in_turn(exchange, proxy, direction, bits, after=b""):
    right, before = exchange(), proxy.flipped
    for bit in bits:
        proxy.flip(direction, bit, after)
        assert exchange() == right, (direction, bit)
        proxy.heal()
        assert exchange() == right, (direction, bit)
    assert proxy.flipped - before > len(bits) / 2


@pytest.mark.parametrize("direction", [UP, DOWN])
def test_a_flip_in_any_call_is_fetched_again(folder, proxy, direction):
    for name, exchange in exchanges(folder).items():
        bits = random.Random(name).sample(range(bits_of(exchange, proxy, direction)), 5)
        flip_in_turn(exchange, proxy, direction, bits)


@pytest.mark.parametrize("direction", [UP, DOWN])
def test_a_flip_in_the_checksums_own_field_hides_nothing(folder, proxy, direction, caplog):
    bits = range(0, 8 * (len(FIELD) + 8), 7)
    flip_in_turn(exchanges(folder)["Read"], proxy, direction, bits, FIELD)
    assert caplog.text.count("does not match its checksum") == len(bits)


@pytest.mark.heavy
@pytest.mark.parametrize("direction", [UP, DOWN])
@pytest.mark.parametrize("name", ["Read", "Get"])
def test_every_byte_of_an_exchange_in_turn(folder, proxy, name, direction):
    exchange, chance = exchanges(folder)[name], random.Random(0)
    bits = [start + chance.randrange(8) for start in range(0, bits_of(exchange, proxy, direction), 8)]
    flip_in_turn(exchange, proxy, direction, bits)


def test_a_flipped_key_fetches_no_other_entry(folder, proxy):
    table = kio.open(f"{folder}/x.scp", options=QUICK)
    proxy.flip(UP, 8 * 7, after=b"utt00002")  # which makes it utt00003
    assert np.array_equal(table["utt00002"], TABLE["utt00002"])
    assert proxy.flipped == 1


def test_a_damaged_method_is_asked_again(folder, proxy):
    proxy.flip(UP, 8 * 8, after=b"Tables/Load")
    assert np.array_equal(kio.load(f"{folder}/x.ark:9"), TABLE["utt00000"])
    assert proxy.flipped == 1


def test_a_request_counts_only_for_its_own_method(shared_server):
    request = CallChecksums("Load", in_use=True).request_to_send(pb.LoadRequest().SerializeToString())
    with connect(shared_server) as channel, pytest.raises(Exception, match="does not match its checksum"):
        list(channel.unary_stream("/kio.v1.Tables/Browse")(request))


def test_damage_that_lasts_is_an_error(folder, proxy):
    proxy.flip(DOWN, 0, after=TABLE["utt00001"].tobytes(), times=1000)
    with pytest.raises(kio.UnavailableError, match="does not match its checksum") as caught:
        next(kio.read(f"{folder}/x.scp", options=kio.Options(retry_timeout=0.2)))
    assert type(caught.value) is kio.UnavailableError and 2 <= proxy.flipped < 10


def test_a_damaged_write_is_never_published(folder, root, proxy):
    names, failed = (f"{number}.ark" for number in range(1000)), 0

    def write(name=None):
        with kio.create(f"ark:{folder}/{name or next(names)}", options=QUICK) as writer:
            for key, value in TABLE.items():
                writer.write(key, value)

    for bit in random.Random(0).sample(range(bits_of(write, proxy, UP)), 25):
        proxy.flip(UP, bit)
        try:
            write(name := next(names))
            assert (root / name).exists()
        except (kio.UnavailableError, kio.BusyError, kio.LimitError):
            failed += 1
    assert failed > 5
    assert {path.read_bytes() for path in root.glob("[!.]*.ark")} == {(root / "x.ark").read_bytes()}


def test_every_bit_of_a_message_is_covered():
    message = ChecksumChain(in_use=True).join([b"\x0a\x03", b"key"])
    for bit in range(8 * len(message)):
        damaged = bytearray(message)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(DamagedError):
            ChecksumChain().check(bytes(damaged))


@pytest.mark.parametrize("arrived", [[], [0], [1], [0, 0], [1, 0]])
def test_a_lost_or_repeated_message_is_noticed(arrived):
    sender, receiver = ChecksumChain(in_use=True), ChecksumChain()
    sent = [sender.join([b"same"]) for _ in range(2)]
    with pytest.raises(DamagedError):
        for number in arrived:
            receiver.check(sent[number])
        receiver.check_end(sender.trailer)
