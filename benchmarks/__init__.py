"""kio against its peers: `python -m benchmarks --help`. Linux only.

workloads.py says what is measured, and rounds.py how.
"""
