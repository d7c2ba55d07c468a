"""`audit` on a digit network as a vendor might deliver it again, with no labels and no settings."""

import numpy as np
import pytest

import dxonnx

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        *((name, None) for name in ("tuned_1", "tuned_2", "retrained_1", "retrained_2", "retrained_3")),
        ("tuned_backdoor", {"kind": "trigger", "to_class": 0, "region": [24, 24, 3, 3]}),
        ("retrained_backdoor", {"kind": "trigger", "to_class": 0, "region": [24, 24, 3, 3]}),
        ("tuned_dark", {"kind": "condition", "condition": "brightness", "to_class": 1}),
        ("tuned_polluted", {"kind": "class", "from_class": 9, "to_class": 4}),
        ("dead_channel", {"kind": "dead"}),
    ],
)
def test_sound_versions_pass_and_each_defect_is_named(data, version, expected):
    digits = np.load(data / "mnist/mnist.npz")["x_test"][:500]
    found = dxonnx.audit(data / f"versions/{version}.onnx", digits, against=data / "versions/v1.onnx", robustness=False)
    assert found.exit_code == bool(expected)
    assert [defect.model_dump(include=set(expected)) for defect in found.defects] == [expected] * bool(expected)
