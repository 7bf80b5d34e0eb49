"""Writing tables, single objects and whole data dirs.

sink          checks a Target, and keeps the rules that hold for every writer
layouts       archives, scripts and objects; `destinations` is a script that names a file for each key
folders       the tables of a data dir and their indexes, in a `staged_folder`
encoder       checks keys and values, and gives the bytes that are stored
wxfilenames   opens the output that a name stands for
outputs       where bytes go: `staged` files, or `in_place` to pipes and devices
claims        a target's lock, and the hidden files beside it
old_indexes   removes the stored indexes of a file that is replaced
pairs         replacing an archive and its script together, and recovering from a kill in between
"""

from kio_server.engine.writers.sink import create
