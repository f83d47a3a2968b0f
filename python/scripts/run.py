"""What the daemon runs for each process of a Python model."""

import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    # The daemon's own copy of the package comes before any that is installed.
    sys.path[:] = [
        os.path.dirname(here),
        *(path for path in sys.path if os.path.realpath(path) != os.path.realpath(here)),
    ]

    from tensorduct._triton.main import main

    main(here)
