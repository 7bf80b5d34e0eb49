"""The Kaldi I/O engine: blocking and thread-safe, behind both local paths and the service.

ways in       `local` for a process's own paths, `shelf` for a server's; then `tables`, `singles` or `writers`
a table       `snapshots` pins its files, and `versions` names that state
streaming     `archives` walks an ark; `scripts` reads an scp, and `entries` what it lists
lookup        `catalogs` say where entries lie, and `index` finds their keys; `at_hand` is the short way
one object    `objects`, and `audio` for a stretch of a wave, show `codecs` their bytes through `windows`
inputs        `filenames` and `sites` lead to `files`, `streams` or `commands`
              `spools` and `recordings` keep what cannot be sought
kio verify    `inspection`, with `findings`, `checksums` and `labels`
resources     `limits`, `memory`, `cache`, `unshared`
"""
