import threading
from dataclasses import replace

import numpy as np
import pytest

from kio_client.kernels import dispatch
from kio_client.kernels.filterbank import Edges, EnergyColumn, Filterbank, MelScale

pytestmark = pytest.mark.usefixtures("compiled")
WIDTHS = (4, 8, 16)


def random_filterbank(rng, fft_size):
    bins, count = fft_size // 2 + 1, rng.integers(1, 40)
    first = rng.integers(0, bins, (count, 1))
    return Filterbank(
        shift=int(rng.integers(1, 2 * fft_size)),
        start=int(rng.integers(-fft_size, fft_size)),
        edges=Edges(rng.integers(3)),
        dither=float(rng.choice([0, 300])),
        remove_dc=bool(rng.integers(2)),
        preemphasis=float(rng.choice([0, 0.97])),
        window=rng.uniform(0.5, 1, rng.integers(fft_size // 2, fft_size + 1)),
        magnitude=bool(rng.integers(2)),
        filters=rng.random((count, bins)) * (abs(np.arange(bins) - first) < rng.integers(1, 9)),
        scale=MelScale(rng.integers(1, 3)),
        floor=1e3,
        dct=rng.normal(0, 0.1, (rng.integers(1, 20), count)) if rng.integers(2) else None,
        energy=EnergyColumn(rng.integers(3)),
        raw_energy=bool(rng.integers(2)),
        energy_floor=1e3,
    )


def features(bank, samples, frames, lanes=16):
    """Returns the lanes used too, and checks that nothing is written around the output."""
    fenced = np.full((frames + 2, bank.dim), np.nan, np.float32)
    used = bank.compute(samples, fenced[1:-1], 0.5, 2**63 + 5, lanes)
    assert np.isnan(fenced[[0, -1]]).all()
    return used, fenced[1:-1]


@pytest.mark.parametrize("fft_size", [*range(2, 66, 2), 128, 200, 250, 256, 400, 512, 1102, 1024, 1200, 2048])
def test_each_width_agrees_with_the_twin(fft_size):
    rng = np.random.default_rng(fft_size)
    for dtype in (np.int16, np.float32, np.int16):
        bank, frames = random_filterbank(rng, fft_size), int(rng.integers(1, 70))
        samples = rng.integers(-2000, 2000, rng.integers(1, frames * bank.shift + 2 * fft_size)).astype(dtype)
        dispatch.select("numpy")
        _, expected = features(bank, samples, frames)
        dispatch.select("")
        for lanes in WIDTHS:
            used, got = features(bank, samples, frames, lanes)
            assert 4 <= used <= lanes
            np.testing.assert_allclose(got, expected, atol=5e-3)


@pytest.mark.parametrize("lanes", WIDTHS)
def test_a_frame_depends_on_neither_its_lane_nor_its_neighbours(lanes):
    rng = np.random.default_rng(1)
    bank = replace(random_filterbank(rng, 400), start=0, shift=160, dither=0, remove_dc=True)
    samples = rng.integers(-32768, 32768, 8000).astype(np.int16)
    _, together = features(bank, samples, 40, lanes)
    for frame, expected in enumerate(together):
        alone = samples[160 * frame :][: len(bank.window)].astype(np.float32)
        np.testing.assert_array_equal(features(bank, alone, 1, lanes)[1][0], expected)


def test_the_portable_c_has_four_lanes_and_the_wider_ones_agree_exactly():
    rng = np.random.default_rng(2)
    bank, samples = random_filterbank(rng, 512), rng.normal(0, 999, 30000).astype(np.float32)
    np.testing.assert_array_equal(features(bank, samples, 50, 8)[1], features(bank, samples, 50, 16)[1])
    dispatch.select("portable")
    assert features(bank, samples, 50)[0] == 4


def test_another_thread_runs_meanwhile():
    bank = replace(random_filterbank(np.random.default_rng(3), 2 * 499), shift=1)
    out = np.full((4000, bank.dim), np.nan, np.float32)
    seen_half_done = False
    for _ in range(20):
        out[:] = np.nan
        thread = threading.Thread(target=bank.compute, args=(np.ones(9000, np.int16), out))
        thread.start()
        while thread.is_alive():
            seen_half_done |= bool(not np.isnan(out[0, 0]) and np.isnan(out[-1, 0]))
        if seen_half_done:
            break
    assert seen_half_done


@pytest.mark.parametrize(
    ("position", "wrong"),
    [
        (0, np.ones(65, np.float32)),
        (1, np.ones(65, np.complex64)),
        (2, np.array([[30, 4]], np.int32)),
        (2, np.array([[-1, 4]], np.int32)),
        (3, np.ones(3, np.float32)),
        (5, 0),
    ],
)
def test_the_c_declines_tables_that_do_not_agree(position, wrong):
    filters = np.array([[1.0] * 4 + [0] * 29])
    bank = replace(random_filterbank(np.random.default_rng(4), 64), filters=filters, dct=None)
    call = np.ones(99, np.int16), True, np.empty((1, bank.dim), np.float32), 1, 0, 16
    settings = list(bank._arguments)
    assert dispatch.native.fbank(*call, *settings)
    settings[position] = wrong
    assert not dispatch.native.fbank(*call, *settings)
