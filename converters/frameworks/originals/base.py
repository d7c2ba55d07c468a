"""A model in its own framework, as the rest of dxonnx sees it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, SupportsIndex

import numpy as np

from dxonnx.converters.frameworks.job import Array
from dxonnx.converters.frameworks.samples import Spec

Differentiable = Callable[[Sequence[Any]], dict[str, Any]]
"""From torch tensors in the order of the inputs, to tensors by the names of the outputs."""


class Original(ABC):
    """A model that its own framework runs. A live one is left in the mode and on the device that it came in."""

    framework: str
    inputs: Sequence[Spec] = ()
    """Empty where the model doesn't say. It then takes what the models beside it take."""
    precision = "f32"
    device = "cpu"
    task: str | None = None
    class_names: tuple[str, ...] | None = None
    feature_names: tuple[str, ...] = ()
    """Of the columns of its one input."""
    categories: Mapping[str, tuple[str, ...]] = {}
    """For each input of text, those that its encoder knows."""
    has_trees = False
    """Whether it is known to hold decision trees, whose answers move in steps."""
    operators: tuple[str, ...] = ()
    """The ONNX operators whose special treatment it needs too."""
    reload: "Callable[[], Original] | None" = None
    """For one that came from a file or from code. Another process loads it again, since few of them pickle."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return (self.reload, ()) if self.reload else super().__reduce_ex__(protocol)

    @abstractmethod
    def run(self, feed: Mapping[str, Array], outputs: Sequence[str] | None = None) -> dict[str, Array]:
        """Gives at least `outputs`, or all of them, by name. `feed` is in the order of the inputs, batch first."""

    @abstractmethod
    def versions(self) -> dict[str, str]:
        """Gives the version of its `framework`, and of any other that it has parts of."""

    def contents(self) -> bytes | None:
        """Gives bytes that differ between any two models that do. None where there are no such."""
        return None

    def moved_to(self, device: str) -> "Original":
        """Gives a copy that runs on `cpu` or `cuda`."""
        raise ValueError(f"{self.framework} chooses its own device")

    def differentiable(self, device: Any) -> Differentiable | None:
        """Gives its forward pass on torch tensors, or None if it has no gradients of its own."""
        return None


def named_outputs(answers: Any) -> dict[str, Any]:
    """Names the tensors of a nested answer: by their keys if it is a dict, and else as `convert` names them."""
    if isinstance(answers, Mapping):
        groups = {str(key): list(_leaves(value)) for key, value in answers.items()}
    else:
        groups = {"output": list(_leaves(answers))}
    named = {
        stem if len(leaves) == 1 else f"{stem}_{place}": leaf
        for stem, leaves in groups.items()
        for place, leaf in enumerate(leaves)
    }
    if not named:
        raise ValueError(f"it gives a {type(answers).__name__} that holds no array")
    return named


def _leaves(answer: Any) -> Iterator[Any]:
    if hasattr(answer, "shape"):
        yield answer
    elif isinstance(answer, Mapping | tuple) or (isinstance(answer, list) and any(map(_is_batch, answer))):
        for part in answer.values() if isinstance(answer, Mapping) else answer:
            yield from _leaves(part)
    elif isinstance(answer, list) and answer:
        yield np.asarray(answer)


def _is_batch(part: Any) -> bool:
    """Tells whether a list with this in it holds several outputs, and not one output's rows as plain numbers."""
    return isinstance(part, Mapping) or bool(getattr(part, "shape", ()))


def precision_of(dtype: object) -> str:
    """Gives a type's short name, such as `f32` for `torch.float32`."""
    return str(dtype).rpartition(".")[2].replace("float", "f")
