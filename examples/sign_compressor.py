"""A stage of your own: fedrig run --compress examples/sign_compressor.py:SIGN

One bit for each weight, and one size for all. Karimireddy et al., "Error Feedback Fixes SignSGD and
other Gradient Compression Schemes".
"""

import numpy as np

from fedrig import Floats, Stage, StageContext


def encode(context: StageContext, change: Floats):
    return {"signs": np.packbits(change > 0), "size": np.abs(change).mean()}


def decode(context: StageContext, arrays, length: int) -> Floats:
    if arrays["signs"].shape != ((length + 7) // 8,) or arrays["size"].shape != ():
        raise ValueError("these are not the signs of this model")
    return np.where(np.unpackbits(arrays["signs"], count=length), arrays["size"], -arrays["size"])


SIGN = Stage(encode=encode, decode=decode, error_feedback=True)
