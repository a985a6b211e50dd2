"""Measurements of jaxrnn's speed and memory. Run them from the checkout, on an idle machine.

`python -m benchmarks.suite` races jaxrnn against other libraries (see `contestants/`).
`python -m benchmarks.features` checks every other target for speed and memory.
"""
