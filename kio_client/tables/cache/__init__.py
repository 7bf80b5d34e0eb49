"""The cache of remote entries on a trainer's disk. docs/caching.md describes its format.

cached_table.py   an OpenTable that asks the cache first, and the server for the rest
records.py        the two files of one table: its entries, and a hash table that finds them
folders.py        the folder of each table: who may use it, whether it is in use, and its removal
disk_cache.py     a Dataset's settings, its share of the disk, and its warnings
"""
