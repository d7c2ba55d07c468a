"""torch, imported on first use, so that a constraint can be built and its `check` run without it.

At run time `Tensor` and `Streams` serve for annotations only.
"""

import importlib
from typing import TYPE_CHECKING, Any, ForwardRef

__all__ = ["Streams", "Tensor", "torch"]


class _LazyTorch:
    def __getattr__(self, name: str) -> Any:
        # Kept as an attribute, so that each name is looked up only once.
        vars(self)[name] = found = getattr(importlib.import_module("torch"), name)
        return found


if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from dxonnx.streams import Streams
else:
    torch = _LazyTorch()
    Tensor = ForwardRef("torch.Tensor")
    Streams = Any
