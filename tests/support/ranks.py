"""Runs an epoch as a job does that is stopped and resumed on other numbers of ranks."""

import json
from itertools import islice


def run_ranks(data, runs, epoch=0, **settings):
    """All batches, step by step. Each run is (world size, steps), where None steps finish the epoch."""
    state, batches = None, []
    for world_size, steps in runs:
        ranks = [
            data.batches(rank=n, world_size=world_size, prefetch=0, **settings) for n in range(world_size)
        ]
        for loader in ranks:
            if state:
                loader.load_state_dict(state)
            loader.set_epoch(epoch)
        [length] = set(map(len, ranks))
        taken = list(zip(*(islice(loader, steps) for loader in ranks), strict=True))
        assert len(taken) == (length if steps is None else steps)
        batches += [batch for step in taken for batch in step]
        [saved] = {json.dumps(loader.state_dict()) for loader in ranks}
        state = json.loads(saved)
    return batches
