"""What the writers' tests do again and again."""

from kio_client.core.backend import Target
from kio_server.engine import writers
from tests.support.small_tables import KIND, ark, contents, scp

PAIR = {"ark": "x.ark", "scp": "x.scp"}


def create(site, **target):
    return writers.create(site, Target(KIND, **target))


def write(site, entries, **target):
    sink = create(site, **target)
    sink.write(entries)
    sink.commit()


def pair(*keys):
    return {"x.ark": ark(*keys), "x.scp": scp("x.ark", *keys)}


def shown(root):
    return {name: data for name, data in contents(root).items() if not name.startswith(".")}
