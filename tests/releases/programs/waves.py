"""`waves.py DATA_DIR` reads each wave in several ways, and prints every seventh sample and the shapes."""

import json
import sys

import kio_client as kio

if __name__ == "__main__":
    spec = f"scp:{sys.argv[1]}/wav.scp"
    table, crops = kio.open(spec), kio.Dataset(sys.argv[1]).crop(800)
    found = {}
    for key, wave in kio.read(spec):
        samples = [each.data.numpy()[0, ::7].tolist() for each in (wave, table[key])]
        found[key] = [*samples, table.shapes()[key], crops[key]["wav"].data.shape]
    print(json.dumps(found))
