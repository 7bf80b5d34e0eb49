from types import SimpleNamespace

from kio_server.engine.cache import Cache


def filled(**sizes):
    cache, items = Cache("test", 10), {key: SimpleNamespace(nbytes=size) for key, size in sizes.items()}
    for key, item in items.items():
        cache.get(key, lambda item=item: item)
    return cache, items


def kept(cache, items):
    nothing = SimpleNamespace(nbytes=0)
    return "".join(key for key, item in items.items() if cache.get(key, lambda: nothing) is item)


def test_growth_pushes_out_the_least_recently_used():
    cache, items = filled(a=3, b=3, c=3)
    items["c"].nbytes = 7
    cache.weigh("c")
    assert kept(cache, items) == "bc"


def test_what_cannot_fit_pushes_out_nothing():
    cache, items = filled(a=3, b=3, c=3, d=11)
    items["c"].nbytes = 11
    cache.weigh("c")
    assert kept(cache, items) == "ab"


def test_a_replaced_item_gives_its_room_back():
    cache, items = filled(a=5, b=5)
    items["b"] = cache.get("b", lambda: SimpleNamespace(nbytes=5), usable=lambda _: False)
    assert kept(cache, items) == "ab"
