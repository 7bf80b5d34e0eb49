from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    KIND_UNSPECIFIED: _ClassVar[Kind]
    KIND_FLOAT_MATRIX: _ClassVar[Kind]
    KIND_DOUBLE_MATRIX: _ClassVar[Kind]
    KIND_COMPRESSED_MATRIX: _ClassVar[Kind]
    KIND_HTK_MATRIX: _ClassVar[Kind]
    KIND_MATRIX_SHAPE: _ClassVar[Kind]
    KIND_FLOAT_VECTOR: _ClassVar[Kind]
    KIND_DOUBLE_VECTOR: _ClassVar[Kind]
    KIND_INT32_VECTOR: _ClassVar[Kind]
    KIND_INT8_VECTOR: _ClassVar[Kind]
    KIND_INT32_VECTOR_VECTOR: _ClassVar[Kind]
    KIND_INT32_PAIR_VECTOR: _ClassVar[Kind]
    KIND_FLOAT_PAIR_VECTOR: _ClassVar[Kind]
    KIND_INT32: _ClassVar[Kind]
    KIND_FLOAT: _ClassVar[Kind]
    KIND_DOUBLE: _ClassVar[Kind]
    KIND_BOOL: _ClassVar[Kind]
    KIND_TOKEN: _ClassVar[Kind]
    KIND_TOKEN_VECTOR: _ClassVar[Kind]
    KIND_POSTERIOR: _ClassVar[Kind]
    KIND_GAUSS_POST: _ClassVar[Kind]
    KIND_WAVE: _ClassVar[Kind]
    KIND_WAVE_INFO: _ClassVar[Kind]
    KIND_BLOB: _ClassVar[Kind]
    KIND_ANY: _ClassVar[Kind]

class Encoding(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ENCODING_NONE: _ClassVar[Encoding]
    ENCODING_FLOAT32: _ClassVar[Encoding]
    ENCODING_FLOAT64: _ClassVar[Encoding]
    ENCODING_INT32: _ClassVar[Encoding]
    ENCODING_INT8: _ClassVar[Encoding]
    ENCODING_BYTES: _ClassVar[Encoding]
    ENCODING_CM: _ClassVar[Encoding]
    ENCODING_CM2: _ClassVar[Encoding]
    ENCODING_CM3: _ClassVar[Encoding]
    ENCODING_TAGGED_INT32: _ClassVar[Encoding]
    ENCODING_AUDIO_INT16: _ClassVar[Encoding]
    ENCODING_AUDIO_FLOAT32: _ClassVar[Encoding]
    ENCODING_AUDIO_INFO: _ClassVar[Encoding]
    ENCODING_HTK: _ClassVar[Encoding]
    ENCODING_RAGGED_INT32: _ClassVar[Encoding]
    ENCODING_POSTERIOR: _ClassVar[Encoding]
    ENCODING_GAUSS_POST: _ClassVar[Encoding]
    ENCODING_AUDIO_FILE: _ClassVar[Encoding]
    ENCODING_FLOAT32_VECTOR: _ClassVar[Encoding]
    ENCODING_FLOAT64_VECTOR: _ClassVar[Encoding]
    ENCODING_AUDIO_UINT8: _ClassVar[Encoding]

class Container(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CONTAINER_ARK: _ClassVar[Container]
    CONTAINER_SCP: _ClassVar[Container]
    CONTAINER_CORPUS: _ClassVar[Container]

class Detail(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DETAIL_VALUES: _ClassVar[Detail]
    DETAIL_SHAPES: _ClassVar[Detail]
    DETAIL_KEYS: _ClassVar[Detail]
    DETAIL_LISTING: _ClassVar[Detail]
KIND_UNSPECIFIED: Kind
KIND_FLOAT_MATRIX: Kind
KIND_DOUBLE_MATRIX: Kind
KIND_COMPRESSED_MATRIX: Kind
KIND_HTK_MATRIX: Kind
KIND_MATRIX_SHAPE: Kind
KIND_FLOAT_VECTOR: Kind
KIND_DOUBLE_VECTOR: Kind
KIND_INT32_VECTOR: Kind
KIND_INT8_VECTOR: Kind
KIND_INT32_VECTOR_VECTOR: Kind
KIND_INT32_PAIR_VECTOR: Kind
KIND_FLOAT_PAIR_VECTOR: Kind
KIND_INT32: Kind
KIND_FLOAT: Kind
KIND_DOUBLE: Kind
KIND_BOOL: Kind
KIND_TOKEN: Kind
KIND_TOKEN_VECTOR: Kind
KIND_POSTERIOR: Kind
KIND_GAUSS_POST: Kind
KIND_WAVE: Kind
KIND_WAVE_INFO: Kind
KIND_BLOB: Kind
KIND_ANY: Kind
ENCODING_NONE: Encoding
ENCODING_FLOAT32: Encoding
ENCODING_FLOAT64: Encoding
ENCODING_INT32: Encoding
ENCODING_INT8: Encoding
ENCODING_BYTES: Encoding
ENCODING_CM: Encoding
ENCODING_CM2: Encoding
ENCODING_CM3: Encoding
ENCODING_TAGGED_INT32: Encoding
ENCODING_AUDIO_INT16: Encoding
ENCODING_AUDIO_FLOAT32: Encoding
ENCODING_AUDIO_INFO: Encoding
ENCODING_HTK: Encoding
ENCODING_RAGGED_INT32: Encoding
ENCODING_POSTERIOR: Encoding
ENCODING_GAUSS_POST: Encoding
ENCODING_AUDIO_FILE: Encoding
ENCODING_FLOAT32_VECTOR: Encoding
ENCODING_FLOAT64_VECTOR: Encoding
ENCODING_AUDIO_UINT8: Encoding
CONTAINER_ARK: Container
CONTAINER_SCP: Container
CONTAINER_CORPUS: Container
DETAIL_VALUES: Detail
DETAIL_SHAPES: Detail
DETAIL_KEYS: Detail
DETAIL_LISTING: Detail

class Corpus(_message.Message):
    __slots__ = ("format", "fields", "member")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    MEMBER_FIELD_NUMBER: _ClassVar[int]
    format: str
    fields: _containers.RepeatedScalarFieldContainer[str]
    member: str
    def __init__(self, format: _Optional[str] = ..., fields: _Optional[_Iterable[str]] = ..., member: _Optional[str] = ...) -> None: ...

class Table(_message.Message):
    __slots__ = ("container", "path", "kind", "permissive", "version", "corpus")
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    PERMISSIVE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CORPUS_FIELD_NUMBER: _ClassVar[int]
    container: Container
    path: bytes
    kind: Kind
    permissive: bool
    version: bytes
    corpus: Corpus
    def __init__(self, container: _Optional[_Union[Container, str]] = ..., path: _Optional[bytes] = ..., kind: _Optional[_Union[Kind, str]] = ..., permissive: bool = ..., version: _Optional[bytes] = ..., corpus: _Optional[_Union[Corpus, _Mapping]] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("kind", "keys", "encodings", "rows", "cols", "sizes", "skipped", "cursor", "payload_size", "payload")
    KIND_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    ENCODINGS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLS_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    SKIPPED_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_FIELD_NUMBER: _ClassVar[int]
    kind: Kind
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    encodings: _containers.RepeatedScalarFieldContainer[Encoding]
    rows: _containers.RepeatedScalarFieldContainer[int]
    cols: _containers.RepeatedScalarFieldContainer[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    skipped: _containers.RepeatedCompositeFieldContainer[Skipped]
    cursor: bytes
    payload_size: int
    payload: bytes
    def __init__(self, kind: _Optional[_Union[Kind, str]] = ..., keys: _Optional[_Iterable[bytes]] = ..., encodings: _Optional[_Iterable[_Union[Encoding, str]]] = ..., rows: _Optional[_Iterable[int]] = ..., cols: _Optional[_Iterable[int]] = ..., sizes: _Optional[_Iterable[int]] = ..., skipped: _Optional[_Iterable[_Union[Skipped, _Mapping]]] = ..., cursor: _Optional[bytes] = ..., payload_size: _Optional[int] = ..., payload: _Optional[bytes] = ...) -> None: ...

class Skipped(_message.Message):
    __slots__ = ("key", "error")
    KEY_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    error: Error
    def __init__(self, key: _Optional[bytes] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("type", "message")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    type: str
    message: bytes
    def __init__(self, type: _Optional[str] = ..., message: _Optional[bytes] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("table", "cursor", "plain", "indexed", "audio_files")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    INDEXED_FIELD_NUMBER: _ClassVar[int]
    AUDIO_FILES_FIELD_NUMBER: _ClassVar[int]
    table: Table
    cursor: bytes
    plain: bool
    indexed: bool
    audio_files: bool
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., cursor: _Optional[bytes] = ..., plain: bool = ..., indexed: bool = ..., audio_files: bool = ...) -> None: ...

class FetchRequest(_message.Message):
    __slots__ = ("table", "keys", "parts", "plain", "skip_missing", "detail", "cursor", "audio_files")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    SKIP_MISSING_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    AUDIO_FILES_FIELD_NUMBER: _ClassVar[int]
    table: Table
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    parts: _containers.RepeatedCompositeFieldContainer[Part]
    plain: bool
    skip_missing: bool
    detail: Detail
    cursor: bytes
    audio_files: bool
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., keys: _Optional[_Iterable[bytes]] = ..., parts: _Optional[_Iterable[_Union[Part, _Mapping]]] = ..., plain: bool = ..., skip_missing: bool = ..., detail: _Optional[_Union[Detail, str]] = ..., cursor: _Optional[bytes] = ..., audio_files: bool = ...) -> None: ...

class Part(_message.Message):
    __slots__ = ("rows", "segment")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    rows: Rows
    segment: Segment
    def __init__(self, rows: _Optional[_Union[Rows, _Mapping]] = ..., segment: _Optional[_Union[Segment, _Mapping]] = ...) -> None: ...

class Rows(_message.Message):
    __slots__ = ("start", "stop")
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    start: int
    stop: int
    def __init__(self, start: _Optional[int] = ..., stop: _Optional[int] = ...) -> None: ...

class Segment(_message.Message):
    __slots__ = ("start", "end", "channel", "rows")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    start: float
    end: float
    channel: int
    rows: Rows
    def __init__(self, start: _Optional[float] = ..., end: _Optional[float] = ..., channel: _Optional[int] = ..., rows: _Optional[_Union[Rows, _Mapping]] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("table", "cursor", "shapes", "indexed", "listing")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    INDEXED_FIELD_NUMBER: _ClassVar[int]
    LISTING_FIELD_NUMBER: _ClassVar[int]
    table: Table
    cursor: bytes
    shapes: bool
    indexed: bool
    listing: bool
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., cursor: _Optional[bytes] = ..., shapes: bool = ..., indexed: bool = ..., listing: bool = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("table", "index")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    table: Table
    index: bool
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., index: bool = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("version", "entries", "stored_bytes")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    STORED_BYTES_FIELD_NUMBER: _ClassVar[int]
    version: bytes
    entries: int
    stored_bytes: int
    def __init__(self, version: _Optional[bytes] = ..., entries: _Optional[int] = ..., stored_bytes: _Optional[int] = ...) -> None: ...

class LoadRequest(_message.Message):
    __slots__ = ("path", "kind", "plain", "audio_files")
    PATH_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    PLAIN_FIELD_NUMBER: _ClassVar[int]
    AUDIO_FILES_FIELD_NUMBER: _ClassVar[int]
    path: bytes
    kind: Kind
    plain: bool
    audio_files: bool
    def __init__(self, path: _Optional[bytes] = ..., kind: _Optional[_Union[Kind, str]] = ..., plain: bool = ..., audio_files: bool = ...) -> None: ...

class BrowseRequest(_message.Message):
    __slots__ = ("path",)
    PATH_FIELD_NUMBER: _ClassVar[int]
    path: bytes
    def __init__(self, path: _Optional[bytes] = ...) -> None: ...

class Listing(_message.Message):
    __slots__ = ("files",)
    FILES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[FileInfo]
    def __init__(self, files: _Optional[_Iterable[_Union[FileInfo, _Mapping]]] = ...) -> None: ...

class FileInfo(_message.Message):
    __slots__ = ("name", "folder", "size")
    NAME_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    folder: bool
    size: int
    def __init__(self, name: _Optional[bytes] = ..., folder: bool = ..., size: _Optional[int] = ...) -> None: ...

class InspectRequest(_message.Message):
    __slots__ = ("table", "cursor", "sums")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    SUMS_FIELD_NUMBER: _ClassVar[int]
    table: Table
    cursor: bytes
    sums: bool
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., cursor: _Optional[bytes] = ..., sums: bool = ...) -> None: ...

class Findings(_message.Message):
    __slots__ = ("kind", "file", "entries", "total", "cursor")
    KIND_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    kind: Kind
    file: bytes
    entries: _containers.RepeatedCompositeFieldContainer[Finding]
    total: int
    cursor: bytes
    def __init__(self, kind: _Optional[_Union[Kind, str]] = ..., file: _Optional[bytes] = ..., entries: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ..., total: _Optional[int] = ..., cursor: _Optional[bytes] = ...) -> None: ...

class Finding(_message.Message):
    __slots__ = ("key", "position", "error", "rows", "cols", "sample_rate", "not_finite", "sha256", "other_key")
    KEY_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    COLS_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_FIELD_NUMBER: _ClassVar[int]
    NOT_FINITE_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    OTHER_KEY_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    position: int
    error: Error
    rows: int
    cols: int
    sample_rate: int
    not_finite: int
    sha256: bytes
    other_key: bytes
    def __init__(self, key: _Optional[bytes] = ..., position: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., rows: _Optional[int] = ..., cols: _Optional[int] = ..., sample_rate: _Optional[int] = ..., not_finite: _Optional[int] = ..., sha256: _Optional[bytes] = ..., other_key: _Optional[bytes] = ...) -> None: ...

class WriteRequest(_message.Message):
    __slots__ = ("target", "flush", "commit", "table", "batch")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    FLUSH_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    BATCH_FIELD_NUMBER: _ClassVar[int]
    target: Target
    flush: bool
    commit: bool
    table: FolderTable
    batch: Batch
    def __init__(self, target: _Optional[_Union[Target, _Mapping]] = ..., flush: bool = ..., commit: bool = ..., table: _Optional[_Union[FolderTable, _Mapping]] = ..., batch: _Optional[_Union[Batch, _Mapping]] = ...) -> None: ...

class Target(_message.Message):
    __slots__ = ("ark", "scp", "object", "kind", "text", "permissive", "folder", "overwrite")
    ARK_FIELD_NUMBER: _ClassVar[int]
    SCP_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PERMISSIVE_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    OVERWRITE_FIELD_NUMBER: _ClassVar[int]
    ark: bytes
    scp: bytes
    object: bytes
    kind: Kind
    text: bool
    permissive: bool
    folder: bytes
    overwrite: bool
    def __init__(self, ark: _Optional[bytes] = ..., scp: _Optional[bytes] = ..., object: _Optional[bytes] = ..., kind: _Optional[_Union[Kind, str]] = ..., text: bool = ..., permissive: bool = ..., folder: _Optional[bytes] = ..., overwrite: bool = ...) -> None: ...

class FolderTable(_message.Message):
    __slots__ = ("name", "kind", "shard")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    kind: Kind
    shard: int
    def __init__(self, name: _Optional[bytes] = ..., kind: _Optional[_Union[Kind, str]] = ..., shard: _Optional[int] = ...) -> None: ...

class WriteResponse(_message.Message):
    __slots__ = ("done",)
    DONE_FIELD_NUMBER: _ClassVar[int]
    done: int
    def __init__(self, done: _Optional[int] = ...) -> None: ...
