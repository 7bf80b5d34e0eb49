"""The public names. Each is a promise to users, so adding or dropping one takes a change here."""

import ast
import dataclasses
from pathlib import Path

import pytest

import kio_client as kio
from kio_client import aio, training
from kio_client.compat import classes

PACKAGE = Path(kio.__file__).parent

MODULES = {
    "__init__": """
        __version__ aio transforms read open create load save Reader Table Writer Options Dataset Field mix
        KioError AccessError BadValueError BusyError ChangedError CommandError DataError LimitError Chunk
        MissingFileError MissingKeyError StorageError UnavailableError UsageError
        CompressionMethod DoubleMatrix DoubleVector FloatMatrix FloatVector HtkHeader MatrixShape WaveData
        WaveInfo read_blob read_int8_vector read_int32_vector read_wave read_wave_info
    """,
    "aio": "read open create load save Reader Table Writer",
    "transforms/__init__": """
        cmvn crop deltas fbank mfcc select_voiced sliding_cmvn splice subsample transform
    """,
    "training/__init__": "Dataset Field Loader Minibatch Mixture Problem Report mix",
    "kaldiio/__init__": """
        ReadHelper WriteHelper load_ark load_mat load_scp load_scp_sequential load_wav_scp open_like_kaldi
        parse_specifier save_ark save_mat
    """,
    "adapters/__init__": "",
    "adapters/espnet": "",
    "adapters/lhotse": "KioFeatures KioReader load_cuts",
    "adapters/lightning": "DataModule",
    "adapters/ray": "RayLoader TableDatasource read_table",
    "adapters/returnn": "KioDataset",
    "adapters/torch": "TensorBatch TorchLoader collate dataloader_arguments",
    "adapters/transformers": "KioTrainer collate",
}
PRIVATE_PACKAGES = ("compat", "core", "corpora", "kernels", "tables", "values", "wire")

MEMBERS = {
    kio.Reader: "chunks close",
    kio.Table: "close get get_many items keys shapes values",
    kio.Writer: "abort close flush write",
    kio.Options: "token tls_ca tls_cert tls_key connect_timeout retry_timeout silence_timeout",
    kio.Field: "spec kind per_frame",
    kio.Dataset: "batches fields filter keys lengths map set_epoch split subset "
    + "add_noise encode labels reverb spec_augment symbols tokenize volume "
    + "fbank mfcc mono pad_to resample speed unit_scale "
    "cmvn compute_cmvn crop deltas save select_voiced sliding_cmvn splice subsample transform",
    aio.Reader: "aclose chunks close",
    aio.Table: "close contains get get_many items keys shapes",
    aio.Writer: "abort close flush write",
    training.Loader: "batch_sampler epoch load_state_dict set_epoch state_dict stats",
    training.Minibatch: "as_dict keys fields lengths sample_rates sources skipped",
    training.Mixture: "batches counts datasets fields filter map labels symbols encode tokenize "
    + "add_noise fbank mfcc mono pad_to resample reverb spec_augment speed unit_scale volume "
    + "cmvn compute_cmvn crop deltas save select_voiced sliding_cmvn splice subsample transform",
    training.Report: "kept dropped problems hints",
    training.Problem: "reason count examples",
    kio.SequentialInt32Reader: "close done free_current is_open key next open value",
    kio.RandomAccessInt32Reader: "close is_open open",
    kio.Int32Writer: "close flush is_open open write",
}


def public(names):
    return {name for name in names if not name.startswith("_") or name.startswith("__version")}


def declared(path):
    """From the source, since importing an adapter takes its framework."""
    for node in ast.parse(path.read_text()).body:
        if not isinstance(node, ast.AugAssign) and ast.unparse(node).startswith("__all__"):
            return set(ast.literal_eval(node.value))
    return set()


def test_the_modules_and_their_names():
    modules = (path.relative_to(PACKAGE).with_suffix("") for path in PACKAGE.rglob("*.py"))
    found = {
        str(module): declared(PACKAGE / f"{module}.py")
        for module in modules
        if module.parts[0] not in PRIVATE_PACKAGES and public(module.parts) >= {*module.parts} - {"__init__"}
    }
    assert found == {module: set(names.split()) for module, names in MODULES.items()}


def test_the_package_has_those_names_and_kaldi_native_ios_classes():
    names = {*MODULES["__init__"].split(), *classes.__all__}
    assert sorted(kio.__all__) == sorted(names)
    assert public(dir(kio)) - {"adapters", "kaldiio", "training", *PRIVATE_PACKAGES} == names


@pytest.mark.parametrize("cls", MEMBERS, ids=lambda cls: f"{cls.__module__}.{cls.__name__}")
def test_the_members_of_a_class(cls):
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    assert public([*dir(cls), *fields]) == set(MEMBERS[cls].split())
