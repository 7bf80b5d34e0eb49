"""Data dirs of audio whose lengths are listed in each of the ways that a dataset knows."""

import numpy as np
import soundfile

from tests.support.data_dirs import write_lines

LISTINGS = ("headers", "utt2dur", "segments")


def make_audio_dir(path, waves, listing="headers", extension="wav"):
    """`waves` gives each key (rate, int16 samples). utt2dur is cut to two decimals, so it falls short."""
    path.mkdir(exist_ok=True)
    for key, (rate, samples) in waves.items():
        if listing == "segments":
            silence = np.zeros((rate // 2, *samples.shape[1:]), np.int16)
            samples = np.concatenate([silence, samples, silence])
        soundfile.write(path / f"{key}.{extension}", samples, rate)
    seconds = {key: len(samples) / rate for key, (rate, samples) in waves.items()}
    write_lines(path / "wav.scp", (f"{key} {path}/{key}.{extension}" for key in waves))
    write_lines(path / "text", (f"{key}{' word' * (1 + n % 3)}" for n, key in enumerate(waves)))
    if listing == "utt2dur":
        write_lines(path / "utt2dur", (f"{key} {int(100 * each) / 100}" for key, each in seconds.items()))
    if listing == "segments":
        write_lines(path / "segments", (f"{key} {key} 0.5 {0.5 + each}" for key, each in seconds.items()))
    return path


def noise(rate, seconds, channels=1):
    samples = np.random.default_rng([rate, round(1000 * seconds)]).integers(
        -9000, 9000, (round(rate * seconds), channels), np.int16
    )
    return rate, samples.squeeze()


def tone(rate, seconds, pitch=1000):
    return rate, (9000 * np.sin(2 * np.pi * pitch / rate * np.arange(round(rate * seconds)))).astype(np.int16)
