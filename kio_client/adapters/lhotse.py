"""Lhotse: cuts whose features and audio stay on a data node. Importing this lets Lhotse read both."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from itertools import repeat
from typing import Any, Literal, NamedTuple

import numpy as np
from lhotse import CutSet, Features, MonoCut, MultiCut, SupervisionSegment
from lhotse.cut import Cut, MixedCut
from lhotse.dataset import PrecomputedFeatures
from lhotse.features.io import FeaturesReader, register_reader
from lhotse.utils import compute_num_frames
from numpy.typing import NDArray

from kio_client.adapters._lhotse_audio import Excerpt, excerpts_of, kept_table
from kio_client.core.arguments import whole
from kio_client.core.backend import Detail, Part, Rows
from kio_client.core.batch import Batch
from kio_client.core.errors import DataError, UsageError
from kio_client.core.keys import to_bytes
from kio_client.core.specifiers import PathLike, as_text
from kio_client.corpora.field_tables import gathered
from kio_client.corpora.fields import DataDir
from kio_client.tables.lookup import shapes_of
from kio_client.tables.reading import read
from kio_client.training import Dataset
from kio_client.values.unpacking import unpack

__all__ = ["KioFeatures", "KioReader", "load_cuts"]

_Matrix = NDArray[np.float32]

_DURATION_TOLERANCE = 0.1
"""In seconds. Features are shorter than their audio by up to a window."""


class _Span(NamedTuple):
    """Frames of an entry. As in a slice, `stop` is not included, and may be None or lie past the end."""

    key: str
    start: int
    stop: int | None


_fetched: ContextVar[Mapping[tuple[str, _Span], _Matrix]] = ContextVar("fetched")
"""The features of the batch that is being collated."""


def load_cuts(
    data_dir: PathLike,
    sampling_rate: int | None = None,
    *,
    frame_shift: float | None = None,
    feature_type: str = "kaldi-fbank",
    missing: Literal["error", "drop"] = "error",
    recordings: bool = False,
) -> CutSet:
    """A cut for each utterance of a data dir, with one supervision. Only headers are read.

    A cut has the features of feats.scp. If there is no such file, or with `recordings`, it has the recording
    of wav.scp, cut by `segments`. `sampling_rate` is needed only for cuts without a recording.

    Supervisions take what there is of text, utt2spk, utt2lang and spk2gender. `frame_shift` is in seconds; by
    default that in the file `frame_shift`, or else 0.01. `missing` and the errors are those of `kio.Dataset`.
    """
    folder = DataDir(as_text(data_dir), None)
    fields = folder.usual_fields()
    if recordings and "wav" not in fields:
        fields.append("wav")
    has_audio = "wav" in fields
    keys = Dataset(
        folder.path, fields, missing=missing, allow_empty_text=True, exact_lengths=has_audio
    ).keys()
    if sampling_rate is None and not has_audio:
        raise UsageError("load_cuts needs the sampling_rate of the features' audio, or recordings=True")
    features_of = _features_in(folder, frame_shift, feature_type) if "feats" in fields else None
    texts, speakers, languages, genders = (
        _lines(folder, file) for file in ("text", "utt2spk", "utt2lang", "spk2gender")
    )

    def cut(key: str, excerpt: Excerpt | None) -> Cut:
        recording, start, duration, channels = excerpt or (None, 0.0, 0.0, [0])
        rate = recording.sampling_rate if recording else whole("sampling_rate", sampling_rate, 1)
        if sampling_rate not in (None, rate):
            raise DataError(
                f"{folder.path}, key {key!r}: the audio has {rate} Hz, but sampling_rate is {sampling_rate}. "
                "Leave that out, and call resample() on the cuts"
            )
        recording_id, features = recording.id if recording else key, None
        # Of several channels, Kaldi computes features from the first.
        channel = channels[0] if len(channels) == 1 or features_of else channels
        if features_of:
            features = features_of(key, rate, recording_id=recording_id, start=start, channels=channel)
            if recording and abs(features.duration - duration) > _DURATION_TOLERANCE:
                raise DataError(
                    f"{folder.path}, key {key!r}: the features last {features.duration:g} s, but the audio "
                    f"{duration:g} s. Is frame_shift right, and were they computed from this audio?"
                )
            duration = features.duration
        supervision = SupervisionSegment(
            id=key,
            recording_id=recording_id,
            start=0.0,
            duration=duration,
            channel=channel,
            text=texts.get(key),
            speaker=speakers.get(key),
            language=languages.get(key),
            gender=genders.get(speakers.get(key, "")),
        )
        kind = MultiCut if isinstance(channel, list) else MonoCut
        return kind(key, start, duration, channel, [supervision], features=features, recording=recording)

    return CutSet.from_cuts(map(cut, keys, excerpts_of(folder, keys) if has_audio else repeat(None)))


def _features_in(folder: DataDir, frame_shift: float | None, feature_type: str) -> Callable[..., Features]:
    """A function that describes a key's entry of feats.scp."""
    if frame_shift is None:
        frame_shift = folder.frame_shift
    spec = folder.spec("feats.scp")
    table = kept_table(spec, "float_matrix", reopen=True)
    shapes = {key: shape for batch in table.scan(Detail.SHAPES) for key, shape in shapes_of(batch)}

    def features(key: str, rate: int, **place: Any) -> Features:
        # Lhotse works out the frames from the duration, and gets them right only if a shift is whole samples.
        if (hop := round(frame_shift * rate)) < 1:
            raise UsageError(f"a frame_shift of {frame_shift} s is less than a sample at {rate} Hz")
        frames, dimension = shapes[key]
        return Features(
            type=feature_type,
            num_frames=frames,
            num_features=dimension,
            frame_shift=hop / rate,
            sampling_rate=rate,
            duration=frames * hop / rate,
            storage_type=KioReader.name,
            storage_path=spec,
            storage_key=key,
            **place,
        )

    return features


@register_reader
class KioReader(FeaturesReader):
    """Reads Features whose `storage_path` is an rspecifier and whose `storage_key` is a key of that table."""

    name = "kio"

    def __init__(self, storage_path: PathLike) -> None:
        self.storage_path = as_text(storage_path)

    def read(self, key: str, left_offset_frames: int = 0, right_offset_frames: int | None = None) -> _Matrix:
        """Fetches only these frames. Raises ChangedError if the files changed after the first read."""
        span = _Span(key, left_offset_frames, right_offset_frames)
        matrix = _fetched.get({}).get((self.storage_path, span))
        return _fetch(self.storage_path, [span])[0] if matrix is None else matrix


class KioFeatures(PrecomputedFeatures):
    """PrecomputedFeatures that fetches a batch with one call to each table, and gives the same tensors.

    Cuts may be truncated, padded or mixed. Those whose features are stored otherwise load as usual.
    """

    def __init__(self) -> None:
        super().__init__(num_workers=0)

    def __call__(self, cuts: CutSet, *arguments: Any, **settings: Any) -> Any:
        wanted: dict[str, list[_Span]] = {}
        for spec, span in _spans(cuts):
            wanted.setdefault(spec, []).append(span)
        fetched = {
            (spec, span): matrix
            for spec, spans in wanted.items()
            for span, matrix in zip(spans, _fetch(spec, spans), strict=True)
        }
        before = _fetched.set(fetched)
        try:
            return super().__call__(cuts, *arguments, **settings)
        finally:
            _fetched.reset(before)


def _lines(folder: DataDir, file: str) -> dict[str, str]:
    entries = read(folder.spec(file), "token_vector") if file in folder else ()
    return {key: " ".join(tokens) for key, tokens in entries}


def _spans(cuts: Iterable[Cut]) -> Iterator[tuple[str, _Span]]:
    """What loading the cuts will ask of KioReader. A wrong guess costs a call, and changes no value."""
    for cut in cuts:
        if isinstance(cut, MixedCut):
            yield from _spans(track.cut for track in cut.tracks)
        elif (features := getattr(cut, "features", None)) and features.storage_type == KioReader.name:
            start = compute_num_frames(cut.start - features.start, cut.frame_shift, cut.sampling_rate)
            yield as_text(features.storage_path), _Span(features.storage_key, start, start + cut.num_frames)


def _fetch(spec: str, spans: Sequence[_Span]) -> list[_Matrix]:
    table, keys = kept_table(spec, "float_matrix"), [to_bytes(span.key) for span in spans]

    def entries(parts: Sequence[Part], detail: Detail = Detail.VALUES) -> Batch:
        return gathered("float_matrix", table.fetch(keys, parts, detail))

    if all(stop is not None or not start for _, start, stop in spans):
        try:
            found = entries([None if stop is None else Rows(start, stop) for _, start, stop in spans])
            return list(unpack(found, cast=True))
        except DataError:
            pass  # Lhotse's rounding may ask for a frame past the end. Real damage raises again below.
    lengths = entries((), Detail.SHAPES).rows
    clipped = (range(length)[span.start : span.stop] for span, length in zip(spans, lengths, strict=True))
    return list(unpack(entries([Rows(rows.start, rows.start + len(rows)) for rows in clipped]), cast=True))
