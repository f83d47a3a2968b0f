"""Prints the five likeliest labels of each image file, from the model "pipeline"."""

import argparse
import sys
from pathlib import Path

import numpy as np
import tensorduct


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    paths = parser.parse_args().images
    with tensorduct.connect("pipeline") as model:
        for path in paths:
            print(path)
            response = model.call({"image": np.array([[path.read_bytes()]], dtype=object)})
            for label, probability in zip(response["labels"][0], response["probabilities"][0], strict=True):
                print(f"  {probability:6.1%}  {label.decode()}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, tensorduct.Error) as error:
        sys.exit(str(error))
