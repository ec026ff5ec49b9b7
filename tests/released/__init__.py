"""The names that programs may rely on. To record a release: `python -m tests.released > tests/released/names.txt`."""
