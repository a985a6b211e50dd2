"""Some tests take their steps from benchmarks/."""

import sys
from pathlib import Path

# Last, so that the sources never hide an installed jaxrnn.
sys.path.append(str(Path(__file__).parents[2]))
