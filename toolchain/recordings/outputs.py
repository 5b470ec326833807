"""Writing a decoder's outputs in the format that a file's name promises."""

from typing import IO

import numpy as np


def save_outputs(file: IO[bytes], outputs: np.ndarray, suffix: str) -> None:
    match suffix.lower():
        case ".mat":
            from scipy.io import savemat

            savemat(file, {"outputs": outputs})
        case ".csv" | ".tsv" | ".txt" as kind:
            # Nine digits give a float32 back exactly.
            np.savetxt(file, outputs, "%.9g", delimiter="," if kind == ".csv" else "\t")
        case ".npz":
            np.savez(file, outputs=outputs)
        case _:
            np.save(file, outputs)
