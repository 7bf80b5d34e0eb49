"""The bytes of Kaldi's objects: a codec for each kind, detection, and ranges. base.py has the rules."""

from kio_server.engine.codecs.audio.compressed import Compressed, CompressedFile, decoded_in_full
from kio_server.engine.codecs.audio.pcm import Pcm
from kio_server.engine.codecs.audio.waves import is_wave, scan_wave_info, wave_info, wave_layout
from kio_server.engine.codecs.base import Incomplete, Window
from kio_server.engine.codecs.detection import detect, is_object
from kio_server.engine.codecs.encodings import plain, plain_size, sample_rate
from kio_server.engine.codecs.ranges import Bounds, Range, crop, segment_bounds
from kio_server.engine.codecs.registry import codec_for
