"""TF32 keeps 10 bits of each product on a GPU, which is too few for a verdict or for the check of a torch form."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from operator import attrgetter

import torch


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """torch's switches are the whole process's, so they are put back afterwards."""
    if device.type != "cuda":
        yield
        return
    cudnn = torch.backends.cudnn
    with ExitStack() as undo:
        # From 2.9 torch has a second set of switches, and refuses to read one of the first that these contradict.
        for name in ("cuda.matmul", "mkldnn.matmul", "cudnn.conv", "cudnn.rnn"):
            with suppress(AttributeError):
                part = attrgetter(name)(torch.backends)
                undo.callback(setattr, part, "fp32_precision", part.fp32_precision)
        with suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        yield
