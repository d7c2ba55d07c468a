"""A streamed model in torch: it runs a clip frame by frame, so that gradients flow back through its state."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from dxonnx.converters import TorchGraph
from dxonnx.inputs.seeds import Extras
from dxonnx.models.framing import Framing
from dxonnx.models.layers import Layer, find_layers
from dxonnx.models.preprocessor import Preprocessor
from dxonnx.models.torch_form import TorchForm


class StreamGraph(TorchForm):
    """Gives each tensor as `(clips, frames, values)`, padded as the stream adapter pads outputs."""

    runs_batches = False

    def __init__(
        self,
        graph: TorchGraph,
        preprocessor: Preprocessor,
        device: torch.device,
        framing: Framing,
        states: Mapping[str, str],
        paddings: Mapping[str, float | None],
        any_batch: bool,
    ) -> None:
        """`states` has the output that hands each state on. With `any_batch`, the file takes all clips at once."""
        super().__init__(graph, preprocessor, device)
        self._framing = framing
        self._states = states
        self._paddings = paddings
        self._any_batch = any_batch
        self._outer: dict[str, int] = {}
        """For each tensor of a layer: how many values' worth of axes lie before the batch's."""

    def _with_margins(self, x: Tensor) -> Tensor:
        return torch.nn.functional.pad(x.nan_to_num(), (*[0, 0] * (x.ndim - 2), *self._framing.margins))

    def _laid_out(self, feed: Mapping[str, Tensor]) -> list[Tensor]:
        if not self._any_batch:
            return super()._laid_out(feed)
        axes = self._preprocessor.batch_axes
        return [own[0] if (axis := axes[name]) is None else own.movedim(0, axis) for name, own in feed.items()]

    def find_layers(self, x: Tensor, extras: Extras, output: str) -> list[Layer]:
        """Finds the layers from one frame, laid out as `run` gives their tensors."""

        def relaid(layer: Layer) -> Layer:
            self._outer.update(dict.fromkeys((layer.tensor, layer.before), layer.outer))
            alternative = layer.alternative and relaid(layer.alternative)
            sizes = {key: getattr(layer, key) * self._framing.most for key in ("values", "operations")}
            return replace(layer, outer=1, axes=(-1, -1), alternative=alternative, **sizes)

        frame = self._with_margins(x[[0, 0]])[:, self._framing.window(0)]
        equal_rows = self._feed(frame, {name: values[[0, 0]] for name, values in extras.items()})
        return [relaid(layer) for layer in find_layers(self.graph, equal_rows, output)]

    def run(self, x: Tensor, extras: Extras, names: Sequence[str]) -> tuple[Tensor, ...]:
        counts = self._framing.counts(x.detach().cpu().numpy())
        # One view of all frames, since a slice for each would cost a gradient of the whole clip for each.
        frames = self._with_margins(x).unfold(1, self._framing.width, self._framing.frame).movedim(-1, 2)
        asked = list(dict.fromkeys([*names, *self._states.values()]))
        state: dict[str, Tensor] = {}
        steps = []
        for frame in frames[:, : counts.max()].unbind(1):
            feed = self._preprocessor(frame, extras, self._backend) | state
            given = dict(zip(asked, self.graph.run(self._laid_out(feed), asked), strict=True))
            state = {name: self._batch_first(name, given[output], feed[name]) for name, output in self._states.items()}
            steps.append([self._by_clip(name, given[name], len(x)) for name in names])
        real = (torch.arange(self._framing.most) < torch.from_numpy(counts)[:, None]).to(x.device)[:, :, None]
        return tuple(self._padded(name, own, real) for name, own in zip(names, zip(*steps, strict=True), strict=True))

    def _batch_first(self, name: str, state: Tensor, fed: Tensor) -> Tensor:
        axis = self._preprocessor.batch_axes[name] or 0
        return state.movedim(axis, 0) if self._any_batch else state.reshape(fed.shape)

    def _by_clip(self, name: str, values: Tensor, rows: int) -> Tensor:
        if values.numel() % rows:
            return values.reshape(1, -1).expand(rows, -1)
        return values.reshape(self._outer.get(name, 1), rows, -1).transpose(0, 1).reshape(rows, -1)

    def _padded(self, name: str, frames: Sequence[Tensor], real: Tensor) -> Tensor:
        values = torch.nn.functional.pad(torch.stack(list(frames), dim=1), (0, 0, 0, real.shape[1] - len(frames)))
        if (padding := self._paddings.get(name)) is not None:
            return values.masked_fill(~real, padding)
        return torch.where(real, values, (values * real).sum(dim=1, keepdim=True) / real.sum(dim=1, keepdim=True))
