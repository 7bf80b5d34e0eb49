"""What is known about the fields of a dataset before any value is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from kio_client.core.errors import UsageError
from kio_client.corpora.column import MATRICES

INT16_SCALE = 32768.0


@dataclass(frozen=True, slots=True)
class FieldDescription:
    """None means that something is unknown, or may differ between utterances."""

    kind: str | None = None
    per_frame: bool | None = False
    """Whether it has an item for each frame or sample of the main field. None: it may, at another rate."""
    rate: float | None = None
    """Frames or samples a second."""
    scale: float | None = None
    """For audio, the value of a sample at full scale."""
    dim: int | None = None
    """The columns of a matrix."""


@dataclass(frozen=True, slots=True)
class Schema:
    fields: Mapping[str, FieldDescription]
    main: str
    """The field whose length is that of an utterance. It is empty if no field holds sequences."""
    mapped: bool = False
    """Whether a user's function has run. If so, examples may have more fields than are described."""
    added_scale: float | None = INT16_SCALE
    """The full scale of audio that a user's function adds. None once a function got audio on another."""
    computed: bool = False
    """Whether the main field was computed from audio, so that a data dir's statistics are not about it."""
    kept_audio: str = ""
    """The audio that the main field was computed from, while the two still cover the same time."""

    def updated(self, fields: Mapping[str, FieldDescription]) -> Schema:
        return replace(self, fields={**self.fields, **fields})

    def matrix_field(self, stage: str, field: str | None = None) -> str:
        """`field`, or else the main field. Raises UsageError, naming `stage`, if it cannot hold matrices."""
        field = field or self.main
        if not (self.mapped or (field in self.fields and self.fields[field].kind in MATRICES)):
            raise UsageError(
                f"{stage} needs a field of matrices, which {field!r} is not. The fields: {self._kinds}"
            )
        return field

    def audio_field(self, stage: str) -> str:
        """The main field. Raises UsageError, naming `stage`, if it is not audio."""
        if not self.main or self.fields[self.main].kind != "wave":
            raise UsageError(
                f"{stage} needs audio, but the fields are {self._kinds}. Put it before fbank or mfcc, and "
                "open a data dir that has features too with fields=['wav', ...], leaving 'feats' out"
            )
        return self.main

    def audio_scale(self, stage: str, field: str | None = None) -> float:
        """The full scale of `field`, or of the main field. Raises UsageError if it is unknown."""
        scales = {name: each.scale for name, each in self.fields.items() if each.kind == "wave"}
        if scale := scales.get(field or self.audio_field(stage), self.added_scale):
            return scale
        raise UsageError(
            f"{stage} cannot tell the scale of audio that went through unit_scale() and then map(). "
            "Leave unit_scale() out, or put it last"
        )

    @property
    def _kinds(self) -> str:
        return ", ".join(f"{name} ({each.kind})" for name, each in self.fields.items())
