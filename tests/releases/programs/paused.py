"""`paused.py URL` leaves one reader paused while another reads, and prints what each got, as JSON."""

import json
import sys
import zlib

import kio_client as kio


def summary(entries):
    return [[key, zlib.crc32(matrix.tobytes())] for key, matrix in entries]


with kio.read(sys.argv[1]) as paused:
    first = summary([next(paused)])
    other = summary(kio.read(sys.argv[1]))
    print(json.dumps([first + summary(paused), other]))
