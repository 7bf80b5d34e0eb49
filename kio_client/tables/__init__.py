"""Reading, opening and writing tables, on whichever backend a specifier names."""

from kio_client.tables.reading import load
from kio_client.tables.writing import save
from kio_client.values.types import set_object_io

set_object_io(load, save)
