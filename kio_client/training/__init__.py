"""Datasets, the batch plan and the loader. docs/training.md shows how they fit together."""

from kio_client.corpora.fields import Field
from kio_client.corpora.report import Problem, Report
from kio_client.training._dataset import Dataset
from kio_client.training._loader import Loader
from kio_client.training._minibatch import Minibatch
from kio_client.training._mixtures.mixture import Mixture, mix

__all__ = ["Dataset", "Field", "Loader", "Minibatch", "Mixture", "Problem", "Report", "mix"]
