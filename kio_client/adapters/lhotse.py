"""Lhotse: cuts whose features stay on a data node. Importing this registers the storage type `kio`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

import numpy as np
from lhotse import CutSet, Features, MonoCut, SupervisionSegment
from lhotse.cut import Cut, MixedCut
from lhotse.dataset import PrecomputedFeatures
from lhotse.features.io import FeaturesReader, register_reader
from lhotse.utils import compute_num_frames
from numpy.typing import NDArray

from kio_client.core.arguments import whole
from kio_client.core.backend import Detail, OpenTable, Part, Rows
from kio_client.core.batch import Batch
from kio_client.core.errors import DataError, UsageError
from kio_client.core.keys import to_bytes
from kio_client.core.specifiers import PathLike, as_text
from kio_client.corpora.field_tables import gathered
from kio_client.corpora.fields import DataDir
from kio_client.tables.lookup import shapes_of
from kio_client.tables.reading import load, read
from kio_client.tables.routing import open_table
from kio_client.training import Dataset
from kio_client.values.unpacking import unpack

__all__ = ["KioFeatures", "KioReader", "load_cuts"]

_Matrix = NDArray[np.float32]


class _Span(NamedTuple):
    """Frames of an entry. As in a slice, `stop` is not included, and may be None or lie past the end."""

    key: str
    start: int
    stop: int | None


_tables: dict[str, OpenTable] = {}
"""Lhotse makes a reader for every load, so the process keeps the tables. That also keeps them pinned."""

_fetched: ContextVar[Mapping[tuple[str, _Span], _Matrix]] = ContextVar("fetched")
"""The features of the batch that is being collated."""


def load_cuts(
    data_dir: PathLike,
    sampling_rate: int,
    *,
    frame_shift: float | None = None,
    feature_type: str = "kaldi-fbank",
    missing: Literal["error", "drop"] = "error",
) -> CutSet:
    """A cut for each utterance of a data dir's feats.scp, with one supervision and no recording.

    Only the matrices' headers are read. Supervisions take what there is of text, utt2spk, utt2lang and
    spk2gender. `frame_shift` is in seconds; by default that in the file `frame_shift`, or else 0.01.
    `missing` and the errors are those of `kio.Dataset`.
    """
    folder = DataDir(as_text(data_dir), None)
    if frame_shift is None:
        frame_shift = load(f"{folder.path}/frame_shift", "double") if "frame_shift" in folder else 0.01
    # Lhotse works out the frames from the duration, and gets them right only if a shift is whole samples.
    if (hop := round(frame_shift * whole("sampling_rate", sampling_rate, 1))) < 1:
        raise UsageError(f"a frame_shift of {frame_shift} s is less than a sample at {sampling_rate} Hz")

    spec = folder.spec("feats.scp")
    table = _tables[spec] = open_table([spec], "float_matrix", None)
    keys = Dataset(folder.path, missing=missing, allow_empty_text=True).keys()
    shapes = {key: shape for batch in table.scan(Detail.SHAPES) for key, shape in shapes_of(batch)}
    texts, speakers, languages, genders = (
        _lines(folder, file) for file in ("text", "utt2spk", "utt2lang", "spk2gender")
    )

    def cut(key: str) -> MonoCut:
        frames, dimension = shapes[key]
        extent = {"start": 0.0, "duration": frames * hop / sampling_rate}
        features = Features(
            type=feature_type,
            num_frames=frames,
            num_features=dimension,
            frame_shift=hop / sampling_rate,
            sampling_rate=sampling_rate,
            storage_type=KioReader.name,
            storage_path=spec,
            storage_key=key,
            recording_id=key,
            channels=0,
            **extent,
        )
        supervision = SupervisionSegment(
            id=key,
            recording_id=key,
            text=texts.get(key),
            speaker=speakers.get(key),
            language=languages.get(key),
            gender=genders.get(speakers.get(key, "")),
            **extent,
        )
        return MonoCut(id=key, channel=0, features=features, supervisions=[supervision], **extent)

    return CutSet.from_cuts(map(cut, keys))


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
    if spec not in _tables:
        _tables[spec] = open_table([spec], "float_matrix", None)
    keys = [to_bytes(span.key) for span in spans]

    def entries(parts: Sequence[Part], detail: Detail = Detail.VALUES) -> Batch:
        return gathered("float_matrix", _tables[spec].fetch(keys, parts, detail))

    if all(stop is not None or not start for _, start, stop in spans):
        try:
            found = entries([None if stop is None else Rows(start, stop) for _, start, stop in spans])
            return list(unpack(found, cast=True))
        except DataError:
            pass  # Lhotse's rounding may ask for a frame past the end. Real damage raises again below.
    lengths = entries((), Detail.SHAPES).rows
    clipped = (range(length)[span.start : span.stop] for span, length in zip(spans, lengths, strict=True))
    return list(unpack(entries([Rows(rows.start, rows.start + len(rows)) for rows in clipped]), cast=True))
