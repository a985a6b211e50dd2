"""`python -m jaxrnn` is the `jaxrnn` command."""

import sys

from jaxrnn._cli import main

if __name__ == "__main__":
    sys.exit(main())
