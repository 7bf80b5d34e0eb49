"""kaldiio's functions and classes, on paths, `kio://` URLs, pipes and open files.

    from kio_client import kaldiio

A value is a numpy array or, for audio, (rate, samples). docs/migrating.md lists the differences from kaldiio.
"""

from kio_client.kaldiio._archives import ReadHelper, load_ark
from kio_client.kaldiio._files import open_like_kaldi, parse_specifier
from kio_client.kaldiio._objects import load_mat
from kio_client.kaldiio._scripts import load_scp, load_scp_sequential, load_wav_scp
from kio_client.kaldiio._writing import WriteHelper, save_ark, save_mat

__all__ = [
    "ReadHelper",
    "WriteHelper",
    "load_ark",
    "load_mat",
    "load_scp",
    "load_scp_sequential",
    "load_wav_scp",
    "open_like_kaldi",
    "parse_specifier",
    "save_ark",
    "save_mat",
]
