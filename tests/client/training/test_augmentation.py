import pickle

import numpy as np
import pytest
import soundfile

import kio_client as kio
from tests.support.audio_dirs import make_audio_dir
from tests.support.data_dirs import write_lines

RATE = 8000


def audio_dir(path, waves, extension="wav"):
    """`waves` has for each key its samples, a channel to a row, or those and a rate of their own."""
    pairs = {key: wave if isinstance(wave, tuple) else (wave, RATE) for key, wave in waves.items()}
    stored = {key: (rate, samples.T.astype(np.int16)) for key, (samples, rate) in pairs.items()}
    return make_audio_dir(path, stored, extension=extension)


def hiss(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3000, 3000, shape)


def tone(hertz, seconds, rate):
    return 5000 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate), rate


def waves_of(data, field="wav"):
    pairs = zip(data.keys(), data, strict=True)
    return {key: example[field].data.numpy().astype(np.float64) for key, example in pairs}


def added(noisy, clean):
    clean = waves_of(clean)
    return {key: wave - clean[key] for key, wave in waves_of(noisy).items()}


def achieved_snrs(noisy, clean):
    pairs = zip(waves_of(clean).values(), added(noisy, clean).values(), strict=True)
    return np.array([10 * np.log10((wave**2).mean() / (noise**2).mean()) for wave, noise in pairs])


@pytest.fixture
def speech(root):
    return kio.Dataset(audio_dir(root / "speech", {f"u{n:02}": hiss(2000 + 97 * n) for n in range(24)}))


@pytest.fixture
def noises(root):
    """Long and short, of several rates and channel counts."""
    waves = {"long": hiss(30_000), "short": hiss(700), "wide": (hiss(2, 50_000), 44100)}
    return audio_dir(root / "noises", {**waves, "narrow": (hiss(900), 4000)})


@pytest.fixture
def rooms(root):
    decay = np.exp(-np.arange(900) / 200)
    return audio_dir(root / "rooms", {"a": hiss(900) * decay, "b": (hiss(2, 900) * decay, 16000)})


def test_volume_draws_a_factor_for_each_utterance_and_does_not_clip(speech):
    clean = waves_of(speech)
    gains = []
    for key, wave in waves_of(speech.volume(10, 30)).items():
        gains.append(np.linalg.norm(wave) / np.linalg.norm(clean[key]))
        np.testing.assert_allclose(wave, gains[-1] * clean[key], rtol=1e-5)
    assert 10 <= min(gains) < 14 and 26 < max(gains) <= 30 and len(set(gains)) == len(gains)


@pytest.mark.parametrize("snr", [-5, 0, 12.5, 60])
def test_the_snr_is_achieved(speech, noises, reach, snr):
    for clean in (speech, speech.unit_scale().resample(11025).speed([0.9, 1.1])):
        assert achieved_snrs(clean.add_noise(reach(noises), snr=snr), clean) == pytest.approx(snr, abs=0.01)


def test_the_snr_and_the_share_are_drawn(speech, noises):
    snrs = achieved_snrs(speech.add_noise(noises), speech)
    assert 10 <= snrs.min() < 12 and 18 < snrs.max() <= 20
    shares = [sum(map(np.any, added(speech.add_noise(noises, p=p), speech).values())) for p in (0, 0.5, 1)]
    assert shares[0] == 0 and 6 < shares[1] < 18 and shares[2] == 24


@pytest.mark.parametrize("form", ["whole", "flac", "segments", "utt2dur", "preloaded", "table"])
def test_the_noise_is_a_stretch_of_the_source(root, speech, reach, form):
    ramp = np.arange(1, 30_001)
    folder = audio_dir(root / "ramp", {"ramp": ramp}, extension="flac" if form == "flac" else "wav")
    first, last = (8001, 16000) if form == "segments" else (1, 30_000)
    if form == "segments":
        write_lines(folder / "segments", ["ramp ramp 1 2"])
    if form == "utt2dur":
        write_lines(folder / "utt2dur", ["ramp 3.79"])
    source = kio.Dataset(reach(folder), preload=form == "preloaded")
    source = {"wav": f"scp:{reach(folder)}/wav.scp"} if form == "table" else source
    starts = set()
    for [noise] in added(speech.add_noise(source, snr=0), speech).values():
        slope, offset = np.polyfit(np.arange(len(noise)), noise, 1)
        starts.add(start := round(offset / slope))
        assert first <= start <= last + 1 - len(noise)
        np.testing.assert_allclose(noise / slope, ramp[start - 1 :][: len(noise)], atol=0.05)
    assert len(starts) > 20


@pytest.mark.parametrize("rate", [4000, 44100])
def test_noise_at_another_rate_keeps_its_pitch(root, speech, rate):
    source = audio_dir(root / "tone", {"tone": tone(1000, 2, rate)})
    for [noise] in added(speech.add_noise(source), speech).values():
        assert abs(np.fft.rfft(noise, RATE)).argmax() == 1000


def test_short_noise_is_repeated_from_a_random_place(root, speech):
    noises = added(speech.add_noise(audio_dir(root / "short", {"n": np.arange(300)})), speech).values()
    for [noise] in noises:
        np.testing.assert_allclose(noise[300:], noise[:-300], atol=0.01)
    assert len({noise[0, :300].argmax() for noise in noises}) > 12


def test_silence_is_left_alone(root, speech, noises, rooms):
    silent = audio_dir(root / "silent", {"zeros": np.zeros(5000)})
    assert not any(map(np.any, added(speech.add_noise(silent), speech).values()))
    waves = waves_of(kio.Dataset(silent).reverb(rooms).add_noise(noises))
    assert waves["zeros"].tolist() == [[0] * 5000]
    with pytest.raises(kio.DataError, match=r"key 'u00': with 'zeros': the impulse response is silent"):
        speech.reverb(silent)[0]


def test_bad_noise_is_named(root, speech, noises):
    source = audio_dir(root / "nan", {"nan": hiss(100)})
    soundfile.write(source / "nan.wav", np.full(100, np.nan), RATE, "FLOAT")
    with pytest.raises(kio.DataError, match="'nan'"):
        speech.add_noise(source)[0]
    data = speech.add_noise(kio.Dataset(noises).subset(["long"]))
    (noises / "long.wav").unlink()
    with pytest.raises(kio.KioError, match=r"the source of add_noise: .*long\.wav"):
        data[0]


def test_channels_are_paired_or_else_the_first_is_used(root):
    stereo = audio_dir(root / "stereo", {"n": np.outer([100, -300], np.ones(500))})
    clean = kio.Dataset(audio_dir(root / "clean", {f"c{n}": hiss(n, 400) for n in (1, 2, 3)}))
    noisy = clean.add_noise(stereo, snr=3)
    found = [noise[:, 0] / noise[0, 0] for noise in added(noisy, clean).values()]
    assert [each.round(3).tolist() for each in found] == [[1], [1, -3], [1, 1, 1]]
    assert achieved_snrs(noisy, clean) == pytest.approx(3, abs=0.01)


def test_the_transforms_of_a_source_are_applied(root, speech):
    stereo = kio.Dataset(audio_dir(root / "stereo", {"n": np.outer([100, -300], np.ones(9000))}))
    assert all((noise < 0).all() for noise in added(speech.add_noise(stereo.mono(1)), speech).values())


def test_other_audio_stays_clean_but_follows_the_volume(root, speech, noises, rooms):
    pair = kio.Dataset({name: kio.Field(f"scp:{root}/speech/wav.scp", "wave") for name in ("wav", "clean")})
    louder, data = waves_of(speech.volume(2, 3)), pair.volume(2, 3).reverb(rooms).add_noise(noises)
    assert all(np.array_equal(wave, louder[key]) for key, wave in waves_of(data, "clean").items())


def test_a_batch_fetches_its_sounds_in_one_call_and_no_more_than_it_needs(
    root, speech, rooms, reach, fetches
):
    source = audio_dir(root / "hours", {"a": hiss(400_000), "b": hiss(500_000)})
    write_lines(source / "utt2dur", ["a 50", "b 62.5"])
    data = speech.speed([0.9, 1.1]).reverb(reach(rooms)).add_noise(kio.Dataset(reach(source)).mono())
    loader = data.batches(batch_size=24, prefetch=0)
    fetches.clear()
    [batch] = loader
    [noise] = [entries for name, entries in fetches if "hours" in name]
    assert noise.rows == batch.lengths["wav"].tolist()
    assert sum(map(len, noise.data)) < 2.01 * sum(noise.rows)
    assert sum("rooms" in name for name, _ in fetches) == 1


@pytest.mark.parametrize(
    ("length", "taps", "direct"), [(1, 9, 4), (50, 3000, 2000), (20_000, 700, 0), (3073, 1, 0)]
)
def test_reverb_is_the_convolution_from_the_direct_sound_on(root, reach, length, taps, direct):
    wave, response = hiss(length), hiss(taps, seed=1)
    response[direct] = -32768
    data = kio.Dataset(audio_dir(root / "speech", {"u": wave}))
    [result] = waves_of(data.reverb(reach(audio_dir(root / "room", {"r": response}))))["u"]
    expected = np.convolve(wave, response)[direct : direct + length]
    np.testing.assert_allclose(result, expected * np.linalg.norm(wave) / np.linalg.norm(expected), atol=0.02)


@pytest.mark.parametrize(("rate", "delay"), [(8000, 333), (48000, 0), (48000, 600), (4000, 0)])
def test_a_pure_delay_changes_nothing(root, rate, delay):
    data = kio.Dataset(audio_dir(root / "speech", {"u": tone(700, 0.5, RATE)}))
    room = audio_dir(root / "room", {"r": (np.r_[np.zeros(delay), 9000], rate)})
    assert abs(added(data.reverb(room), data)["u"][:, 200:-200]).max() < 25


def test_augmentation_depends_on_seed_and_epoch_but_not_on_batches_or_ranks(speech, noises, rooms, reach):
    def chain(place):
        noise = kio.Dataset(place(noises)).volume(0.5, 2)
        data = speech.speed([0.9, 1.1]).volume(0.5, 2).reverb(place(rooms), p=0.7).add_noise(noise, p=0.7)
        return data.fbank(23).spec_augment(time_warp=5)

    def seen(batches):
        return {
            key: feats[:length].tobytes()
            for batch in batches
            for key, feats, length in zip(batch.keys, batch["feats"], batch.lengths["feats"], strict=True)
        }

    data, copy = chain(str), pickle.loads(pickle.dumps(chain(reach)))
    expected = seen(data.batches(batch_size=1, seed=5, prefetch=0))
    loader = data.batches(batch_size=4, seed=5)
    resumed, state = seen([next(iter(loader))]), loader.state_dict()
    for rank in range(3):
        loader = copy.batches(batch_size=4, seed=5, rank=rank, world_size=3)
        loader.load_state_dict(state)
        resumed |= seen(loader)
    assert resumed == expected
    later = data.batches(batch_size=24, seed=5)
    later.set_epoch(1)
    for other in (later, data.batches(batch_size=24, seed=6)):
        assert not seen(other).items() & expected.items()


@pytest.mark.parametrize("method", ["add_noise", "reverb"])
def test_a_state_notices_another_source(speech, noises, rooms, method):
    def loader(source, **settings):
        return getattr(speech, method)(source, **settings).batches(batch_size=4)

    state, source = loader(noises).state_dict(), kio.Dataset(noises, ["wav"], preload=True)
    loader(source).load_state_dict(state)
    for other in (loader(rooms), loader(source.subset([0, 1])), loader(source.mono()), loader(source, p=0.5)):
        with pytest.raises(kio.UsageError, match="the state was saved"):
            other.load_state_dict(state)


def test_wrong_options_are_refused(speech, noises, train):
    mistakes = {
        "not decibels, must be at least": lambda: speech.volume(-6, 6),
        "high must be at least 2": lambda: speech.volume(2, 1),
        "upper end of snr must be at least 20": lambda: speech.add_noise(noises, snr=(20, 10)),
        "or a range": lambda: speech.add_noise(noises, snr=[5, 10, 15]),
        "snr must be a number": lambda: speech.add_noise(noises, snr=float("nan")),
        "p must be at most 1": lambda: speech.reverb(noises, p=30),
        "source of reverb needs audio": lambda: speech.reverb(kio.Dataset(train.path)),
        "source of add_noise needs audio": lambda: speech.add_noise(speech.fbank(23)),
        "source of reverb has no audio": lambda: speech.reverb(speech.subset([])),
        "^add_noise needs audio": lambda: speech.fbank(23, keep=True).add_noise(noises),
        "^volume needs audio": lambda: speech.fbank(23, keep=True).volume(1, 2),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(kio.UsageError, match=message):
            mistake()
