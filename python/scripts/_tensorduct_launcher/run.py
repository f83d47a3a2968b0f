"""What the daemon runs: `run.py` for a process of a Python model, and `run.py check FILE...` and `run.py inspect`
for `tensorduct check`.
`run.py function FILE NAME` serves a function model.

A child that `multiprocessing` spawns runs it too, under another name, before it imports the model.
"""

import os
import sys

if sys.version_info < (3, 10):  # noqa: UP036 - to say so on an older one
    sys.exit(f"it is Python {sys.version.split()[0]}; tensorduct needs 3.10 or later")

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.realpath(here)]
    sys.path.append(os.path.dirname(here))
    if sys.argv[1:2] == ["check"]:
        from _tensorduct_launcher.check import check

        check(sys.argv[2:])
    elif sys.argv[1:2] == ["inspect"]:
        from _tensorduct_launcher.inspection import inspect

        inspect()
    elif sys.argv[1:2] == ["function"]:
        from _tensorduct_launcher.function import serve

        serve(*sys.argv[2:])
    else:
        from _tensorduct_launcher.launch import launch

        launch()
elif __name__ == "__mp_main__":
    from _tensorduct_launcher.launch import prepare

    prepare()
