"""The three ways to reach a table, behind one blocking interface, so that one test serves them all."""

import asyncio

import kio_client as kio


class Place:
    """`folder` is the test's own, and the working directory. `path(name)` is how kio reaches its files."""

    def __init__(self, name, folder, prefix):
        self.name = name
        self.folder = folder
        self.served = bool(prefix)
        self._prefix = prefix

    def path(self, name):
        return f"{self._prefix}{name}"

    def read(self, spec, kind=None, **options):
        return kio.read(spec, kind, **options)

    def open(self, spec, kind=None, **options):
        return kio.open(spec, kind, **options)

    def load(self, path, kind=None, **options):
        return kio.load(path, kind, **options)

    def create(self, spec, kind=None, **options):
        return kio.create(spec, kind, **options)

    def save(self, path, value, kind=None, **options):
        return kio.save(path, value, kind, **options)


class AsyncPlace(Place):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.loop = asyncio.new_event_loop()

    def run(self, awaitable):
        async def awaited():
            return await awaitable

        return self.loop.run_until_complete(awaited())

    def read(self, spec, kind=None, **options):
        return _Blocking(self, kio.aio.read(spec, kind, **options))

    def open(self, spec, kind=None, **options):
        return _BlockingTable(self, self.run(kio.aio.open(spec, kind, **options)))

    def load(self, path, kind=None, **options):
        return self.run(kio.aio.load(path, kind, **options))

    def create(self, spec, kind=None, **options):
        return _Blocking(self, self.run(kio.aio.create(spec, kind, **options)))

    def save(self, path, value, kind=None, **options):
        return self.run(kio.aio.save(path, value, kind, **options))


class _Blocking:
    """An async reader, writer or table, driven as its blocking twin is."""

    def __init__(self, place, target):
        self._place = place
        self._target = target

    def __getattr__(self, name):
        member = getattr(self._target, name)
        return (lambda *arguments: self._place.run(member(*arguments))) if callable(member) else member

    def __iter__(self):
        return self

    def __next__(self):
        entry = self._place.run(anext(self._target, None))
        if entry is None:
            raise StopIteration
        return entry

    def chunks(self):
        return _Blocking(self._place, self._target.chunks())

    def __setitem__(self, key, value):
        self.write(key, value)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._place.run(self._target.__aexit__(*error))


class _BlockingTable(_Blocking):
    def __len__(self):
        return len(self._target)

    def __iter__(self):
        return iter(self.keys())

    def __getitem__(self, key):
        return self._place.run(self._target[key])

    def __contains__(self, key):
        return self.contains(key)

    def items(self):
        return _Blocking(self._place, self._target.items())
