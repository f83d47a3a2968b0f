"""`python -m tensorduct` is the command `tensorduct`."""

from ._launching.command import become

if __name__ == "__main__":
    become()
