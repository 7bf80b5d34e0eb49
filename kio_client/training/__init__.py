"""Datasets, the batch plan and the loader. docs/training.md shows how they fit together."""

from kio_client.training._dataset import Dataset
from kio_client.training._fields import Field
from kio_client.training._loader import Loader
from kio_client.training._minibatch import Minibatch
from kio_client.training._report import Problem, Report

__all__ = ["Dataset", "Field", "Loader", "Minibatch", "Problem", "Report"]
