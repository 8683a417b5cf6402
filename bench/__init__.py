"""Benchmarks of gptkern against this machine's limits and against other runtimes."""
