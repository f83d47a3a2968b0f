"""What ties the optional C extension to this package. The wheel's build runs it too, with no dependencies."""

import hashlib
from pathlib import Path


def digest() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()
