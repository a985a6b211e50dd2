"""`scan`, `fuse` and `explain`: finding scans, and keeping them marked through transformations."""
