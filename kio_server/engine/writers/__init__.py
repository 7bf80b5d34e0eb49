"""Writing tables and single objects.

sink          checks a Target, and keeps the rules that hold for every writer
layouts       archives, scripts and objects; `destinations` is a script that names a file for each key
encoder       checks keys and values, and gives the bytes that are stored
wxfilenames   opens the output that a name stands for
outputs       where bytes go: `staged` files, or `in_place` to pipes and devices
claims        a target's lock, and the hidden files beside it
old_indexes   removes the stored indexes of a file that is replaced
pairs         replacing an archive and its script together, and recovering from a kill in between
"""

from kio_server.engine.writers.sink import create
