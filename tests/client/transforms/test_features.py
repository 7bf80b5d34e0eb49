import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

import kio_client as kio
from kio_client.transforms import fbank, mfcc
from kio_client.transforms._feature_settings import fbank_settings
from kio_client.transforms._features import FeatureExtractor
from tests.support.checkout import SAMPLE
from tests.support.speech import assert_same_features, speech, speech_wave

STYLES = ["kaldi", "lhotse", "whisper", "nemo", "espnet"]

SHARED_OPTIONS = [
    "--snip-edges=false --frame-length=32 --frame-shift=12.5",
    "--snip-edges=false --frame-length=20 --frame-shift=35",
    "--window-type=hamming --remove-dc-offset=false",
    "--window-type=hanning --preemphasis-coefficient=0",
    "--window-type=sine --low-freq=64 --high-freq=-400",
    "--window-type=blackman --blackman-coeff=0.4 --high-freq=3800",
    "--window-type=rectangular --use-energy --raw-energy=false",
    "--round-to-power-of-two=false",
    "--round-to-power-of-two=false --frame-length=26.25",
    "--use-energy --energy-floor=2e7 --htk-compat",
    "--use-energy=false --htk-compat",
    "--use-energy --subtract-mean",
    "--vtln-warp=0.85",
    "--vtln-warp=1.15 --vtln-low=200 --vtln-high=6000",
]
KALDI_CASES = [
    *((name, 16000, options) for name in ("fbank", "mfcc") for options in SHARED_OPTIONS),
    *(
        (name, rate, f"--snip-edges={snip}")
        for name in ("fbank", "mfcc")
        for rate in (8000, 16000, 22050, 44100)
        for snip in ("true", "false")
    ),
    ("fbank", 44100, "--round-to-power-of-two=false"),
    ("fbank", 16000, "--use-power=false --num-mel-bins=23"),
    ("fbank", 16000, "--use-log-fbank=false"),
    ("mfcc", 16000, "--use-energy=false --num-mel-bins=40 --num-ceps=40 --low-freq=20 --high-freq=-400"),
    ("mfcc", 16000, "--cepstral-lifter=0 --num-ceps=20"),
    ("mfcc", 16000, "--num-ceps=1"),
]


def extractor(style="kaldi", rate=16000, **options):
    return FeatureExtractor(fbank_settings(None, style, None, options), rate)


@pytest.fixture
def both(kaldi, tmp_path):
    """Kio's features and Kaldi's, from the same config file."""

    def compute(name, rate, options, samples):
        soundfile.write(tmp_path / "a.wav", samples, rate)
        lines = ["--dither=0", f"--sample-frequency={rate}", "--num-mel-bins=80" * (name == "fbank")]
        (tmp_path / "conf").write_text("\n".join(lines + options.split()))
        kaldi(
            f"cd {tmp_path} && echo a a.wav | compute-{name}-feats --config=conf scp:- ark:expected.ark",
        )
        got = getattr(kio.transforms, name)(kio.WaveData(rate, samples.T), config=tmp_path / "conf")
        return got, np.asarray(dict(kio.read(tmp_path / "expected.ark"))["a"])

    return compute


@pytest.mark.parametrize(("name", "rate", "options"), KALDI_CASES)
def test_features_match_kaldis_programs(both, name, rate, options):
    got, expected = both(name, rate, options, speech(rate))
    if "--use-log-fbank=false" in options:
        got, expected = np.log(got), np.log(expected)
    assert_same_features(got, expected)


@pytest.mark.parametrize("count", [80, 100, 239, 401])
def test_a_short_wave_is_mirrored_as_often_as_kaldi_does(both, implementation, count):
    assert_same_features(*both("fbank", 16000, "--snip-edges=false", speech()[8000 : 8000 + count]))


def test_silence_and_a_chosen_channel_match_kaldi(both, implementation):
    stereo = np.column_stack([speech(), speech()[::-1]])
    stereo[:4000] = 0
    assert_same_features(*both("fbank", 16000, "--channel=1 --use-energy", stereo))


def test_dither_has_the_level_of_kaldis(both):
    got, expected = both("fbank", 16000, "--dither=2 --use-energy", np.zeros(320000, np.int16))
    assert np.abs(got.mean(0) - expected.mean(0)).max() < 0.25
    assert abs(got.mean() - expected.mean()) < 0.02


def test_the_seed_decides_the_dither(implementation):
    first, again, *others = (fbank(speech_wave(), dither=1, seed=seed) for seed in (1, 1, 2, 1 + 2**32))
    assert np.array_equal(first, again)
    assert all((first != other).mean() > 0.9 for other in others)


def test_the_samples_audio_gives_its_stored_features(monkeypatch):
    monkeypatch.chdir(SAMPLE)
    differences = [
        np.abs(fbank(example["wav"]) - example["feats"]).mean()
        for example in kio.Dataset(SAMPLE, fields=["wav", "feats"])
    ]
    assert len(differences) == 5 and max(differences) < 0.1  # The stored features are compressed.


@pytest.mark.parametrize(
    ("style", "frames"),
    [
        ("kaldi", [0, 0, 0, 0, 0, 1, 98]),
        ("lhotse", [0, 0, 1, 1, 2, 3, 100]),
        ("whisper", [0, 0, 0, 1, 2, 2, 100]),
        ("nemo", [0, 0, 0, 1, 2, 2, 100]),
        ("espnet", [0, 1, 1, 2, 4, 4, 126]),
    ],
)
def test_frames_are_counted_in_advance(implementation, style, frames):
    counts = [0, 1, 80, 160, 399, 400, 16000]
    assert extractor(style).frame_count(np.array(counts)).tolist() == frames
    for count, rows in zip(counts, frames, strict=True):
        feats = fbank(kio.WaveData(16000, speech()[:count]), style=style)
        assert feats.shape == (rows, 80) and np.isfinite(feats).all()


@pytest.mark.parametrize("style", STYLES)
def test_any_scale_of_samples_fills_a_slice_of_a_batch(implementation, style):
    made = pickle.loads(pickle.dumps(extractor(style, dither=1e-3)))
    expected = fbank(speech_wave(), style=style, dither=1e-3)
    batch = np.full((3, len(expected) + 2, made.dim), 7, np.float32)
    made.compute(speech(), batch[0, :-2])
    made.compute(speech() / np.float32(32768), batch[1, :-2], scale=32768)
    made.compute(np.column_stack([speech(), speech()])[:, 0], batch[2, :-2])
    assert (batch[:, :-2] == expected).all() and (batch[:, -2:] == 7).all()
    with pytest.raises(ValueError, match="give features of shape"):
        made.compute(speech(), batch[0])


def test_threads_share_an_extractor():
    made, waves = extractor(), [speech(utterance=number) for number in range(5)] * 8
    with ThreadPoolExecutor(4) as pool:
        for got, samples in zip(pool.map(made.compute, waves), waves, strict=True):
            np.testing.assert_array_equal(got, made.compute(samples))


def test_an_extractor_describes_itself():
    made = extractor(rate=22050, use_energy=np.True_, num_mel_bins=np.int64(40), low_freq=20, high_freq=-400)
    assert (made.dim, made.frame_shift) == (41, 220 / 22050)
    # Stored states hold this text.
    assert made.text == "kaldi high_freq=-400.0 num_mel_bins=40 use_energy=True rate=22050.0"


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e30])
def test_a_sample_that_is_no_sound_is_an_error(implementation, style, value):
    samples = speech()[:8000].astype(np.float32)
    samples[5000] = value
    with pytest.raises(kio.DataError, match=r"frame \d+, from sample 4,\d+ on, holds NaN"):
        fbank(kio.WaveData(16000, samples), style=style)


@pytest.mark.parametrize(
    ("rate", "channels", "options", "message"),
    [
        (8000, 1, {"sample_frequency": 16000}, "is 16000, but the audio is at 8000 Hz"),
        (16000, 1, {"sample_frequency": 8000, "allow_downsample": True}, "Resample it first"),
        (0, 1, {}, "positive sample rate"),
        (16000, 2, {}, "has 2 channels"),
        (16000, 2, {"channel": 2}, "has only 2"),
        (16000, 1, {"num_mel_bins": 200}, "too many for an FFT of 512 points"),
        (8000, 1, {"high_freq": 7600}, "ends by 4000 Hz"),
        (16000, 1, {"frame_shift": 0.01}, "0.01 milliseconds, or 0 samples"),
        (16000, 1, {"frame_length": 9000}, "to 16,384 samples"),
        (16000, 1, {"vtln_warp": 0.9, "vtln_low": 10}, "vtln_low and vtln_high"),
        (16000, 1, {"seed": 0.5}, "seed must be a whole number"),
    ],
)
def test_options_must_suit_the_wave(rate, channels, options, message):
    with pytest.raises(kio.UsageError, match=message):
        fbank(kio.WaveData(rate, np.zeros((channels, 1000))), **options)


def test_a_bare_array_has_no_rate():
    with pytest.raises(kio.UsageError, match="expected a WaveData"):
        mfcc(speech())
