"""The small types of core/backend.py, to protobuf and back. Both ends use this, so they cannot disagree."""

from __future__ import annotations

from google.protobuf.message import DecodeError

from kio_client.core.backend import CorpusView, Finding, Findings, Part, Rows, Segment, TableRef, Target
from kio_client.core.errors import PUBLIC_ERRORS, KioError, UsageError, class_name
from kio_client.core.keys import to_bytes, to_text
from kio_client.core.kinds import ANY, KINDS, kind_named
from kio_client.wire import tables_pb2 as pb
from kio_client.wire.checksums import ChecksumChain, DamagedError

SERVICE = "kio.v1.Tables"
ERROR_METADATA = "kio-error-bin"
MOST_MESSAGE_BYTES = 64 << 20

_KIND_NUMBERS = {name: getattr(pb, f"KIND_{name.upper()}") for name in (*KINDS, ANY.name)}
_KIND_NAMES = {pb.KIND_UNSPECIFIED: ""} | {number: name for name, number in _KIND_NUMBERS.items()}
_ERRORS = {**PUBLIC_ERRORS, DamagedError.__name__: DamagedError}
_MOST_ERROR_BYTES = 2048
"""gRPC refuses metadata past 8 kB, and the status text counts too."""


def kind_to_wire(name: str) -> pb.Kind:
    return _KIND_NUMBERS[kind_named(name).name] if name else pb.KIND_UNSPECIFIED


def kind_from_wire(number: pb.Kind) -> str:
    if number not in _KIND_NAMES:
        raise UsageError(f"kind number {number} is unknown to this version of kio")
    return _KIND_NAMES[number]


def table_to_wire(ref: TableRef, version: bytes = b"") -> pb.Table:
    container = pb.CONTAINER_ARK if ref.container == "ark" else pb.CONTAINER_SCP
    return pb.Table(
        # An older server would ignore the field `corpus`, but it refuses a container that it does not know.
        container=pb.CONTAINER_CORPUS if ref.corpus else container,
        corpus=pb.Corpus(**ref.corpus._asdict()) if ref.corpus else None,
        path=to_bytes(ref.path),
        kind=kind_to_wire(ref.kind),
        permissive=ref.permissive,
        version=version,
    )


def table_from_wire(table: pb.Table) -> TableRef:
    if table.container not in pb.Container.values():
        raise UsageError(f"container number {table.container} is unknown to this version of kio")
    corpus = table.corpus
    is_corpus = table.container == pb.CONTAINER_CORPUS
    return TableRef(
        "ark" if table.container == pb.CONTAINER_ARK else "scp",
        to_text(table.path),
        kind_from_wire(table.kind),
        table.permissive,
        CorpusView(corpus.format, (*corpus.fields,), corpus.member) if is_corpus else None,
    )


def part_to_wire(part: Part) -> pb.Part:
    try:
        if isinstance(part, Rows):
            return pb.Part(rows=pb.Rows(start=part.start, stop=part.stop))
        if isinstance(part, Segment):
            rows = part_to_wire(part.rows).rows if part.rows else None
            return pb.Part(
                segment=pb.Segment(start=part.start, end=part.end, channel=part.channel, rows=rows)
            )
    except ValueError:
        raise UsageError(f"{part} has a negative number") from None
    return pb.Part()


def part_from_wire(part: pb.Part) -> Part:
    if part.HasField("rows"):
        return Rows(part.rows.start, part.rows.stop)
    if part.HasField("segment"):
        segment = part.segment
        return Segment(
            segment.start,
            segment.end if segment.HasField("end") else None,
            segment.channel if segment.HasField("channel") else None,
            Rows(segment.rows.start, segment.rows.stop) if segment.HasField("rows") else None,
        )
    return None


def target_to_wire(target: Target) -> pb.Target:
    if target.folder is not None:
        return pb.Target(folder=to_bytes(target.folder), overwrite=target.overwrite)
    ark, scp, single = (
        None if name is None else to_bytes(name) for name in (target.ark, target.scp, target.object)
    )
    kind = kind_to_wire(target.kind)
    return pb.Target(
        ark=ark, scp=scp, object=single, kind=kind, text=target.text, permissive=target.permissive
    )


def target_from_wire(target: pb.Target) -> Target:
    ark = to_text(target.ark) if target.HasField("ark") else None
    scp = to_text(target.scp) if target.HasField("scp") else None
    single = to_text(target.object) if target.HasField("object") else None
    if (ark is not None or scp is not None) + (single is not None) + target.HasField("folder") != 1:
        raise UsageError("a target has `ark`, `scp` or both, or else `object` or `folder`")
    if target.HasField("folder"):
        return Target("", folder=to_text(target.folder), overwrite=target.overwrite)
    return Target(
        kind_named(kind_from_wire(target.kind)).name, ark, scp, single, target.text, target.permissive
    )


def findings_to_wire(findings: Findings) -> pb.Findings:
    kind, file, entries, total, cursor = findings
    message = pb.Findings(kind=kind_to_wire(kind), file=to_bytes(file), total=total, cursor=cursor)
    for entry in entries:
        message.entries.add(**{**entry._asdict(), "error": entry.error and error_to_wire(entry.error)})
    return message


def findings_from_wire(message: pb.Findings) -> Findings:
    entries = [
        Finding(
            entry.key,
            entry.position,
            error_from_wire(entry.error) if entry.HasField("error") else None,
            entry.rows,
            entry.cols,
            entry.sample_rate,
            entry.not_finite,
            entry.sha256,
            entry.other_key,
        )
        for entry in message.entries
    ]
    total = message.total if message.HasField("total") else None
    return Findings(kind_from_wire(message.kind), to_text(message.file), entries, total, message.cursor)


def error_to_wire(error: KioError) -> pb.Error:
    message = to_bytes(str(error))
    if len(message) > _MOST_ERROR_BYTES:  # the place is at the start and the cause at the end
        message = message[: _MOST_ERROR_BYTES // 2] + b"..." + message[-_MOST_ERROR_BYTES // 2 :]
    return pb.Error(type=class_name(error, _ERRORS), message=message)


def error_to_metadata(error: KioError) -> bytes:
    """An error may come before any request is read, so its checksum is seeded with nothing of the call."""
    return ChecksumChain(in_use=True).join([error_to_wire(error).SerializeToString()])


def error_from_metadata(value: bytes) -> KioError:
    """Returns a DamagedError if the server reports a damaged request, or if the report is damaged itself."""
    try:
        return error_from_wire(pb.Error.FromString(ChecksumChain().check(value)))
    except (DamagedError, DecodeError):
        return DamagedError("an error message was damaged on its way")


def error_from_wire(error: pb.Error) -> KioError:
    return _ERRORS.get(error.type, KioError)(to_text(error.message))
