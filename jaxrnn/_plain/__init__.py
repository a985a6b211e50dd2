"""Every cell and pass in plain JAX.

This is what runs where there are no kernels, and where forward-mode and higher derivatives come
from. It mirrors ffi/cells and ffi/passes, down to the layout of the tape.
"""
