"""The units of work that the modelled clock counts. `node/calibration` measures what each costs.

Where the cost depends on a size, the name ends in it: `step_32` is one training step on a batch
of 32.
"""

from fedrig.errors import suggestion

MESSAGE, BYTE = "message", "byte"  # sent or received
STRATEGY_CALL = "strategy_call"  # what fedrig does around each call of a strategy
EPOCH, SHUFFLED_ROW = "epoch", "shuffled_row"  # in planning the batches
FIT, STEP = "fit", "step"  # a call of local training, and each step in it; by batch size
STEP_TERM = "step_term"  # what a proximal term or a correction adds to a step
PRIVATE_FIT, PRIVATE_STEP = "private_fit", "private_step"  # likewise, by the expected sample
SCORING, CANDIDATE = "scoring", "candidate"  # a call of `score`, and each model in it; by rows
MODEL_SUMMED = "model_summed"
GAN_STEP, PRIVATE_GAN_STEP, GAN_ROW = "gan_step", "private_gan_step", "gan_row"
MASK, UNMASK = "mask", "unmask"  # on an edge for each neighbour; on an aggregator for each edge
ANSWER, ANSWERED_ROW = "answer", "answered_row"  # a batch of requests, and each row in it
# These are followed by the name of a strategy or of a compression:
COMBINE, COMPRESS, DECOMPRESS = "combine", "compress", "decompress"
OF_ANY_MODEL = (MESSAGE, BYTE, EPOCH, SHUFFLED_ROW)  # the others are measured for each model


def unit(kind: str, variety: int | str) -> str:
    """The name of a unit that comes in several sizes or varieties."""
    return f"{kind}_{variety}"


_PLAIN = (*OF_ANY_MODEL, STRATEGY_CALL, STEP_TERM, MODEL_SUMMED, MASK, UNMASK, ANSWER, ANSWERED_ROW)
_OF_GANS = GAN_STEP, PRIVATE_GAN_STEP, GAN_ROW
_SIZED = FIT, STEP, PRIVATE_FIT, PRIVATE_STEP, SCORING, CANDIDATE


def check_unit(name: str) -> None:
    """Raises `ValueError`, with the nearest name, unless this can be that of a unit."""
    kind, _, size = name.rpartition("_")
    is_of_a_variety = name.partition("_")[0] in (COMBINE, COMPRESS, DECOMPRESS)
    if not (
        name in (*_PLAIN, *_OF_GANS) or (kind in _SIZED and size.isdecimal()) or is_of_a_variety
    ):
        known = [*_PLAIN, *_OF_GANS, *(unit(kind, 32) for kind in _SIZED)]
        raise ValueError(
            f'There is no unit of work "{name}". {suggestion(name, known)}'.rstrip(".")
        )
