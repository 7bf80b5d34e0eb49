import numpy as np

from kio_client.core.rng import RandomStream, first_bits, key_hashes

KEYS = [f"utt{number}" for number in range(600)]


def test_the_plan_draws_what_each_stream_draws_first():
    repeats = np.arange(len(KEYS)) % 3
    planned = first_bits(key_hashes(key.encode() for key in KEYS), repeats, "speed", 7)
    streams = [RandomStream(key, number % 3, "speed", 7) for number, key in enumerate(KEYS)]
    assert planned.tolist() == [stream.bits() for stream in streams]


def test_streams_are_even_and_share_no_numbers():
    streams = [RandomStream(key, repeat, epoch) for key in KEYS for repeat in (0, 1) for epoch in (0, 1)]
    numbers = [stream.uniform(2, 6) for stream in streams for _ in range(2)]
    assert len(set(numbers)) == len(numbers)
    np.testing.assert_allclose(np.histogram(numbers, 4, (2, 6))[0], len(numbers) / 4, rtol=0.1)
    assert {stream.below(3) for stream in streams} == {0, 1, 2}
