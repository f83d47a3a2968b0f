"""The script `tensorduct`. It does what `python -m tensorduct` does, from outside the package, which imports NumPy."""

import os
import runpy


def main() -> None:
    package = os.path.join(os.path.dirname(__file__), "tensorduct")
    runpy.run_path(os.path.join(package, "_launching", "command.py"))["become"]()
