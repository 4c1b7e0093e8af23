"""`python -m qcc` is the `qcc` command."""

import sys

from qcc.cli import main

if __name__ == "__main__":
    sys.exit(main())
