"""The public layers, and the checks on what they are called with."""
