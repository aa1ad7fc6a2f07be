"""`python -m recfast`."""

import sys

from recfast.cli import main

sys.exit(main())
