"""Tables joined by key, with an audio front end and Kaldi's feature pipeline on top."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import NDArray

from kio_client import transforms
from kio_client.core.arguments import check_choice, whole
from kio_client.core.batch import Indices
from kio_client.core.keys import to_texts
from kio_client.core.options import Options, waiting_for_start
from kio_client.corpora.fields import Specs
from kio_client.corpora.key_lists import chunks
from kio_client.corpora.opening import Tables, open_corpus
from kio_client.corpora.report import Report
from kio_client.corpora.schema import Schema
from kio_client.tables.cache.disk_cache import CacheFolder, with_cache
from kio_client.training._audio_source import AudioSource, StretchSource
from kio_client.training._chain import StageChain
from kio_client.training._filters import Predicate, filtered_rows
from kio_client.training._length_checks import (
    check_fit,
    probed_rates,
    single_rate,
    with_doubtful_labels_left_whole,
)
from kio_client.training._operands import OperandTable, Scope, scope_of
from kio_client.training._planning.planner import Member
from kio_client.training._saving.saveable import Saveable
from kio_client.training._stages.arithmetic import cmvn, transform, with_settings
from kio_client.training._stages.audio import Mono, PadTo, Resample, UnitScale, checked_factors, checked_rate
from kio_client.training._stages.augmentation import AddNoise, Reverb, Volume
from kio_client.training._stages.base import Example, Lengths, Stage
from kio_client.training._stages.crop import Crop, warn_of_mixed_rates
from kio_client.training._stages.features import Features, FrameMaker
from kio_client.training._stages.frames import SelectVoiced, Subsample
from kio_client.training._stages.labels import (
    Encode,
    Tokenize,
    label_table,
    values_in_advance,
    warn_if_speakers_were_mapped,
)
from kio_client.training._stages.maps import FramingMap, Map
from kio_client.training._stages.spec_augment import SpecAugment
from kio_client.training._subset import Item, Subset
from kio_client.training._vocabulary import (
    SymbolSource,
    SymbolTable,
    TokenModel,
    Unit,
    make_symbols,
    open_tokenizer,
)
from kio_client.transforms._feature_settings import ConfigPath, fbank_settings, mfcc_settings
from kio_client.transforms._spec_augment import SpecAugmentSettings

_ITERATION_KEYS = 64


class Dataset(Saveable):
    """Utterances with named fields: a picklable map-style dataset, and the source of training batches.

    `source` is a Kaldi data dir, a list of them on any nodes, or `{name: rspecifier or Field}`. `fields`
    picks files of a data dir: by default `feats` (or else `wav`), and `text` and `utt2spk` if it has them.
    `tables` adds fields from elsewhere, such as alignments. In place of a data dir there may be a Lhotse or
    NeMo manifest, a Shar folder, a WeNet data.list, or tars; `format` says which, if the files do not.

    Raises DataError, with counts and examples, for keys that lack a field or come twice, for empty
    transcripts (unless `allow_empty_text`), and for per-frame labels of the wrong length. `missing="drop"`
    leaves those keys out and counts them in `report`. `exact_lengths` takes lengths from the entries' headers
    and not from utt2num_frames, utt2dur or segments. `preload` holds the data in memory, as it is stored.
    `missing="drop"` also leaves out malformed segments, and the audio files of a data dir that are absent or
    damaged. `encoding` is that of the transcripts, if it is not UTF-8.

    `cache` is a folder on this machine that keeps the entries of remote tables, up to `cache_size`. They
    default to KIO_CACHE_DIR and KIO_CACHE_SIZE, and `cache=False` turns the cache off.

    A method that transforms or narrows returns a new dataset. Kaldi's transforms act on the features,
    unless `field` names another matrix.
    """

    def __init__(
        self,
        source: Specs | Tables,
        fields: Sequence[str] | None = None,
        *,
        format: str | None = None,
        tables: Tables | None = None,
        missing: Literal["error", "drop"] = "error",
        allow_empty_text: bool = False,
        exact_lengths: bool = False,
        preload: bool = False,
        encoding: str | None = None,
        cache: CacheFolder = None,
        cache_size: int | str | None = None,
        options: Options | None = None,
    ) -> None:
        check_choice("missing", missing, "error", "drop")
        options = with_cache(waiting_for_start(options), cache, cache_size)
        drop = missing == "drop"
        corpus = open_corpus(source, fields, format, tables, options, drop, exact_lengths, encoding)
        if "text" in corpus.columns and not allow_empty_text:
            corpus.faults["with an empty transcript"] = corpus.lengths_of("text") == 0
        self._subset = Subset(corpus, corpus.rows, drop, preload, Report()).without(corpus.faults)
        del corpus.rows, corpus.faults
        if preload:
            corpus.preload(self._subset.rows)
        self._chain, self._epoch = StageChain(corpus), 0
        self.report = self._subset.report
        """What was kept and dropped when the tables were joined."""

    def __len__(self) -> int:
        return len(self._subset)

    def __repr__(self) -> str:
        stages = "".join(f".{stage.name}" for stage in self._chain.stages)
        return f"<Dataset({', '.join(self.fields)}){stages} of {len(self):,} utterances>"

    @property
    def fields(self) -> list[str]:
        """The names of the fields, apart from any that `map` adds."""
        return list(self._schema.fields)

    @property
    def lengths(self) -> Indices:
        """The frames, or for audio the samples, of each utterance, as far as is known without reading it."""
        return self._lengths.of(self._schema.main)

    def keys(self) -> list[str]:
        """In the order of positions, which is that of the first field's tables."""
        return to_texts(self._chain.corpus.keys.take(self._subset.rows))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str | bytes) and self._subset.row_of(key) >= 0

    def __getitem__(self, item: Item) -> Example:
        """`{field: value}` for a key or a position. Raises MissingKeyError or IndexError."""
        return self.__getitems__([item])[0]

    def __getitems__(self, items: Iterable[Item]) -> list[Example]:
        """Several examples, with one call to each table."""
        return self._chain.examples(self._subset.rows_of(items), 0, self._epoch)

    def __iter__(self) -> Iterator[Example]:
        for rows in chunks(self._subset.rows, _ITERATION_KEYS):
            yield from self._chain.examples(rows, 0, self._epoch)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that random transforms see under `data[item]`. A loader has its own."""
        self._epoch = whole("epoch", epoch, 0)

    def subset(self, items: Iterable[Item]) -> Dataset:
        """The utterances of these keys or positions, in that order. Raises UsageError for a repeat."""
        return self._derive(self._subset.pick(items))

    def filter(
        self,
        *,
        min_frames: int = 0,
        max_frames: int | None = None,
        min_seconds: float = 0,
        max_seconds: float | None = None,
        where: Predicate | None = None,
    ) -> Dataset:
        """The utterances that lie within these bounds, which are included, and that `where` accepts.

        `where` gets a dict of `key` and the text and scalar fields, as they are stored. No signal is read.
        """
        frames, seconds = (min_frames, max_frames), (min_seconds, max_seconds)
        rows = filtered_rows(self._chain, self._lengths, frames, seconds, where)
        return self._derive(self._subset.with_rows(rows))

    def split(
        self, validation: float, *, seed: int = 0, by_speaker: bool = False, utt2spk: Specs | None = None
    ) -> tuple[Dataset, Dataset]:
        """A training set and a validation set, the same on every rank.

        `validation` is a share below 1, or a number of utterances. With `by_speaker` no speaker is in both,
        and the size is met as nearly as that allows. Raises UsageError if either set would be empty.
        """
        if by_speaker and utt2spk is None:
            warn_if_speakers_were_mapped(self._chain.stages, "split")
        training, aside = map(self._derive, self._subset.split(validation, seed, by_speaker, utt2spk))
        return training, aside

    def mono(self, channel: int | None = None) -> Dataset:
        """The mean of the audio's channels, or the one `channel`, counted from 0."""
        return self._then(Mono(self._schema, channel))

    def resample(self, rate: int) -> Dataset:
        """All audio at `rate` Hz. Audio that has this rate already is not touched."""
        return self._then(Resample(self._schema, checked_rate(rate)))

    def unit_scale(self) -> Dataset:
        """Samples within ±1, in place of the int16 scale. `fbank` and `mfcc` give the same with it."""
        return self._then(UnitScale(self._schema))

    def speed(self, factors: Sequence[float]) -> Dataset:
        """sox's `speed`, by one of `factors`. It is drawn for each utterance and epoch, as field `speed`."""
        return self._then(Resample(self._schema, None, checked_factors(factors)))

    def volume(self, low: float, high: float) -> Dataset:
        """Multiplies the audio by a factor from `low` to `high`, drawn for each utterance and epoch."""
        return self._then(Volume(self._schema, low, high))

    def add_noise(
        self, source: Dataset | Specs | Tables, *, snr: float | tuple[float, float] = (10, 20), p: float = 1.0
    ) -> Dataset:
        """With probability `p`, adds a random stretch of `source`, at an SNR in dB that is drawn from `snr`.

        The SNR is by mean power. Short noise is repeated. If either sound is silent, nothing is added.
        """
        return self._then(AddNoise(self._schema, StretchSource(*self._sounds(source), "add_noise"), snr, p))

    def reverb(self, source: Dataset | Specs | Tables, *, p: float = 1.0) -> Dataset:
        """With probability `p`, applies an impulse response of `source`. Length, timing and power stay."""
        return self._then(Reverb(self._schema, AudioSource(*self._sounds(source), "reverb"), p))

    def pad_to(self, seconds: float = 30) -> Dataset:
        """Appends zeros to the audio until it lasts `seconds`. Raises DataError for longer audio."""
        stage = PadTo(self._schema, seconds)
        check_fit(stage, self._lengths)
        return self._then(stage)

    def fbank(
        self,
        num_mel_bins: int | None = None,
        *,
        style: str = "kaldi",
        config: ConfigPath | None = None,
        keep: bool = False,
        **options: Any,
    ) -> Dataset:
        """`transforms.fbank`, with 80 bins by default. `feats` replaces the audio, or with `keep` joins it.

        The audio must be at one rate. Otherwise this raises, or reading the odd utterance does.
        """
        settings = fbank_settings(num_mel_bins, style, config, options)
        rate = single_rate(self._chain, self._subset.rows, "fbank")
        return self._then(Features(self._schema, "fbank", settings, rate, bool(keep)))

    def mfcc(self, *, config: ConfigPath | None = None, keep: bool = False, **options: Any) -> Dataset:
        """`transforms.mfcc`, which is `compute-mfcc-feats`. In all else it is like `fbank`."""
        settings = mfcc_settings(config, options)
        rate = single_rate(self._chain, self._subset.rows, "mfcc")
        return self._then(Features(self._schema, "mfcc", settings, rate, bool(keep)))

    def spec_augment(
        self,
        *,
        p: float = 0.9,
        time_warp: int = 80,
        freq_masks: int = 2,
        freq_mask_width: int = 27,
        time_masks: int = 10,
        time_mask_width: int = 100,
        time_mask_fraction: float = 0.15,
    ) -> Dataset:
        """With probability `p`, warps and masks the features as icefall does. Per-frame labels warp too."""
        masks = freq_masks, freq_mask_width, time_masks, time_mask_width, time_mask_fraction
        return self._then(SpecAugment(self._schema, p, SpecAugmentSettings(time_warp, *masks).checked()))

    def tokenize(self, model: TokenModel, *, unit: Unit = "word", unknown: str | None = None) -> Dataset:
        """Adds `tokens`, by a SentencePiece file, a symbol table or a function of the transcript's string.

        What the model lacks raises DataError when it is read, unless `unknown` names the symbol for it.
        """
        tokenizer = open_tokenizer(model, unit, unknown, self._chain.corpus.options)
        return self._then(Tokenize(self._schema, tokenizer, unit, unknown))

    def symbols(self, *, unit: Unit = "word", allow: Iterable[str] | None = None) -> dict[str, int]:
        """`<blk>` 0, `<unk>` 1, `<sos/eos>` 2, then the transcripts' units (those in `allow`), sorted."""
        return make_symbols(values_in_advance(self._lengths, "text", "symbols"), unit, allow)

    def encode(self, field: str, table: SymbolSource | None = None) -> Dataset:
        """Replaces the labels of `field` with their integers in `table`, by default `labels(field)`."""
        symbols = SymbolTable(self.labels(field) if table is None else table, self._chain.corpus.options)
        return self._then(Encode(self._schema, field, symbols))

    def labels(self, field: str) -> dict[Any, int]:
        """The labels of `field`, numbered from 0 in sorted order; or after `encode`, the table it used."""
        return label_table(self._schema, self._lengths, field)

    def cmvn(
        self,
        stats: Specs | NDArray[Any] | Mapping[str, NDArray[Any]] | None = None,
        *,
        by: Scope | None = None,
        norm_vars: bool = False,
        utt2spk: Specs | None = None,
        field: str | None = None,
    ) -> Dataset:
        """`apply-cmvn`; by default by speaker, with the data dir's utt2spk and cmvn.scp.

        `stats` is a table or a dict; or for global statistics an array, a matrix file or WeNet's JSON file.
        `by="global"` sums a table. `by="utterance"` looks statistics up by key, or without `stats` computes
        them from each utterance.
        """
        table = OperandTable("cmvn", stats, "double_matrix", scope_of(stats, by), utt2spk)
        return self._then(cmvn(self._schema, self._chain.corpus, field, table, norm_vars))

    def sliding_cmvn(
        self,
        *,
        window: int = 600,
        min_window: int = 100,
        center: bool = False,
        norm_vars: bool = False,
        field: str | None = None,
    ) -> Dataset:
        """`apply-cmvn-sliding`."""
        settings = {"window": window, "min_window": min_window, "center": center, "norm_vars": norm_vars}
        return self._then(with_settings(self._schema, transforms.sliding_cmvn, field, **settings))

    def deltas(self, order: int = 2, window: int = 2, *, field: str | None = None) -> Dataset:
        """`add-deltas`."""
        return self._then(with_settings(self._schema, transforms.deltas, field, order=order, window=window))

    def splice(self, left: int = 4, right: int = 4, *, field: str | None = None) -> Dataset:
        """`splice-feats`."""
        return self._then(with_settings(self._schema, transforms.splice, field, left=left, right=right))

    def transform(
        self,
        matrix: Specs | NDArray[Any],
        *,
        by: Scope | None = None,
        utt2spk: Specs | None = None,
        field: str | None = None,
    ) -> Dataset:
        """`transform-feats`, with an array or a matrix file (LDA), or a table by speaker (fMLLR) or key."""
        table = OperandTable("transform", matrix, "float_matrix", scope_of(matrix, by), utt2spk)
        return self._then(transform(self._schema, self._chain.corpus, field, table))

    def select_voiced(self, vad: Specs | None = None) -> Dataset:
        """`select-voiced-frames`, in the features and the per-frame labels.

        `vad` is a table; by default the field `vad`, or the data dir's vad.scp.
        """
        return self._then(SelectVoiced(with_doubtful_labels_left_whole(self._chain, "select_voiced"), vad))

    def subsample(self, n: int = 1, offset: int = 0) -> Dataset:
        """`subsample-feats`, in the features and the per-frame labels."""
        return self._then(Subsample(self._schema, n, offset))

    def crop(
        self,
        length: int | None = None,
        *,
        seconds: float | None = None,
        pad: Literal["repeat"] | None = None,
        seed: int | None = None,
    ) -> Dataset:
        """A random stretch of `length` frames or samples, or of `seconds`, the same in the per-frame labels.

        Shorter utterances stay whole, or with `pad="repeat"` are tiled. The place depends on the epoch, the
        key and `seed`, which is by default the loader's. As the first transform, it fetches only its part.
        """
        schema = self._schema if seconds or pad else with_doubtful_labels_left_whole(self._chain, "crop")
        stage = Crop(schema, self._lengths, length, seconds, pad, seed)
        if length is not None and (rates := probed_rates(self._chain, self._subset.rows)):
            if len(rates) > 1:
                warn_of_mixed_rates("crop(length)", "crop(seconds=...)")
            else:
                stage.expected_rate = rates[0]
        return self._then(stage)

    def map(
        self,
        function: Callable[..., Any],
        field: str | None = None,
        *,
        random: bool = False,
        key: bool = False,
        frame_shift: float | None = None,
    ) -> Dataset:
        """Replaces each example, a dict, with `function(example)`; or with `field`, that one value.

        With `random`, a second argument is a numpy Generator that depends only on the loader's seed, the
        epoch and the key. With `key`, the last argument is the key. Several threads may call `function`.

        Batches are planned on the lengths before `function`, unless `frame_shift` declares that it turns
        audio into frames, so many seconds apart. A function of the whole example returns those as `feats`.
        """
        stage = Map(self._schema, function, field, len(self._chain.stages) if random else None, bool(key))
        return self._then(stage if frame_shift is None else FramingMap(stage, frame_shift))

    @property
    def _members(self) -> list[Member]:
        return [Member(self._chain, self._subset.rows)]

    @property
    def _dropped(self) -> int:
        return self.report.dropped

    @property
    def _schema(self) -> Schema:
        return self._chain.schema

    @property
    def _lengths(self) -> Lengths:
        return self._chain.lengths(self._subset.rows, 0, self._epoch)

    def _sounds(self, source: Dataset | Specs | Tables) -> tuple[StageChain, Indices]:
        if not isinstance(source, Dataset):
            fields = None if isinstance(source, Mapping) else ["wav"]
            source = Dataset(source, fields, exact_lengths=True, options=self._chain.corpus.options)
        return source._chain, source._subset.rows

    def _derive(self, subset: Subset) -> Dataset:
        data = copy.copy(self)
        data._subset, data.report = subset, subset.report
        return data

    def _then(self, stage: Stage) -> Dataset:
        subset = self._subset
        if stage.operand_table:
            subset, stage.operands, stage.content = stage.operand_table.join(subset)
        if isinstance(stage, FrameMaker):
            stage.find_labels(self._lengths)
        data = self._derive(subset)
        data._chain = self._chain.then(stage)
        return data
