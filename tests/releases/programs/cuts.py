"""`cuts.py FILE [DATA_DIR]` stores the data dir's Lhotse cuts in FILE, and prints what FILE holds."""

import json
import sys

from lhotse import CutSet

from kio_client.adapters.lhotse import load_cuts

if __name__ == "__main__":
    if sys.argv[2:]:
        load_cuts(sys.argv[2], 8000).to_file(sys.argv[1])
    cuts = CutSet.from_file(sys.argv[1])
    print(json.dumps({cut.id: [cut.supervisions[0].text, cut.load_features().tolist()] for cut in cuts}))
