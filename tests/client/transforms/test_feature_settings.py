import pytest

import kio_client as kio
from kio_client.transforms._feature_settings import fbank_settings, mfcc_settings

CONFIG = """--num-mel-bins=40   # für Telefon

  --use-energy
--snip_edges=F
--sample-frequency=8000
--low-freq=10
--low-freq=40
--allow-downsample=true
--verbose=1"""
OPTIONS = {
    "use_energy": True,
    "snip_edges": False,
    "sample_frequency": 8000,
    "low_freq": 40,
    "allow_downsample": True,
}


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \t\n\n"])
def test_a_config_file_is_read_as_people_save_it(tmp_path, mark, newline):
    (tmp_path / "conf").write_bytes((mark + CONFIG.replace("\n", newline)).encode())
    assert fbank_settings(None, "kaldi", tmp_path / "conf", {}) == fbank_settings(40, "kaldi", None, OPTIONS)


def test_arguments_override_the_config_file(tmp_path):
    (tmp_path / "conf").write_text(CONFIG, "utf-8")
    settings = fbank_settings(80, "kaldi", tmp_path / "conf", {"low_freq": 20})
    assert (settings.num_mel_bins, settings.low_freq, settings.dim) == (80, 20, 81)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# a\nnum-mel-bins=40", "conf, line 2: expected --name=value"),
        (b"--num-mel-bins 40", "line 1: expected --name=value"),
        (b"--num-mel-bins=40 --dither=0", "num_mel_bins is '40 --dither=0', but must be a whole number"),
        (b"--dither", "dither is '', but must be a number"),
        (b"--dither=nan", "dither is nan"),
        (b"--use-energy=yes", "must be true or false"),
        (b"--num-ceps=13", "no option 'num_ceps'"),
        (b"--vtln-map=ark:spk2warp", "no option 'vtln_map'"),
        ("--dither=0".encode("utf-16"), "must be saved as UTF-8"),
    ],
)
def test_a_wrong_config_file_is_refused(tmp_path, content, message):
    (tmp_path / "conf").write_bytes(content)
    with pytest.raises(kio.UsageError, match=message):
        fbank_settings(None, "kaldi", tmp_path / "conf", {})


def test_a_missing_config_file_is_named(tmp_path):
    with pytest.raises(kio.MissingFileError, match="absent: no such file"):
        mfcc_settings(tmp_path / "absent", {})


@pytest.mark.parametrize(
    ("style", "options", "message"),
    [
        ("mfcc", {}, "style must be 'kaldi' or 'lhotse' or"),
        ("kaldi", {"snip_edge": False}, "Did you mean snip_edges"),
        ("kaldi", {"snip_edges": "false"}, "must be true or false"),
        ("kaldi", {"num_mel_bins": 40.5}, "whole number"),
        ("kaldi", {"num_mel_bins": 10**9}, "from 3 to 1024"),
        ("kaldi", {"dither": True}, "must be a number"),
        ("kaldi", {"window_type": "hann"}, "one of povey, hamming, hanning"),
        ("whisper", {"use_energy": True}, "style 'whisper' has no option 'use_energy'"),
    ],
)
def test_a_wrong_option_is_refused(style, options, message):
    with pytest.raises(kio.UsageError, match=message):
        fbank_settings(None, style, None, options)


@pytest.mark.parametrize(
    ("options", "message"), [({"num_ceps": 24}, "is only 23"), ({"use_power": False}, "mfcc has no option")]
)
def test_a_wrong_option_of_mfcc_is_refused(options, message):
    with pytest.raises(kio.UsageError, match=message):
        mfcc_settings(None, options)
