"""The gradient of a convolution of few channels is worked out in blocks, and has to be torch's own."""

import numpy as np
import pytest
import torch

from dxonnx.converters.operators.convolution import conv


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_gradient_is_torchs_own_at_any_size_stride_and_padding(channels):
    rng = np.random.default_rng(channels)
    in_blocks = 0
    for _ in range(60):
        kernel = rng.integers(1, 8, 2).tolist()
        strides = rng.choice([1, 1, 2, 3, 4], 2).tolist()
        padding = [int(rng.integers(min(kernel))) for _ in kernel]
        x = torch.tensor(rng.normal(size=(2, channels, *(kernel + rng.integers(0, 12, 2)))), requires_grad=True)
        weight = torch.tensor(rng.normal(size=(5, channels, *kernel)))
        own = conv(x, weight, strides=strides, pads=padding * 2)
        expected = torch.conv2d(x, weight, None, strides, padding)
        in_blocks += "FewChannels" in own.grad_fn.name()
        pull = torch.tensor(rng.normal(size=expected.shape))
        gradients = [torch.autograd.grad((each * pull).sum(), x)[0] for each in (own, expected)]
        torch.testing.assert_close(*gradients)
    assert in_blocks > 40
