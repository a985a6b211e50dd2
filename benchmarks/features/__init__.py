"""The targets for speed and memory that the suite does not cover.

Each check takes a `Budget` and yields `Figure`s. `__main__` lists them.
"""
