"""The CUDA back end on a GPU: build, tests, sanitizer and timings in one command."""
