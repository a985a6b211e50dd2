"""From a scan's step to a program for the engine. `plan.py` is the place to start reading."""
