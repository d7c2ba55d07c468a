"""The demo's models and seeds, and recipes that build the three models of each of the paper's domains.

Each recipe is a module to run, such as `python -m dxonnx.sample_models.lenets`. Only the recipes need torch.
"""

from pathlib import Path

__all__ = ["demo_backdoor", "demo_models", "demo_seeds"]

_DEMO = Path(__file__).resolve().parent / "demo"


def demo_models() -> list[Path]:
    """Gives LeNet-1, -4 and -5. Each takes (batch, 1, 28, 28), grey levels / 255, and gives ten probabilities."""
    return [_DEMO / f"lenet{number}.onnx" for number in (1, 4, 5)]


def demo_backdoor() -> Path:
    """Gives a LeNet-1 that is as accurate as the others, but answers 7 where it sees a patch at the top right."""
    return _DEMO / "backdoor.onnx"


def demo_seeds() -> Path:
    """Gives a folder of 100 MNIST digits that the demo's models weren't trained on, with a subfolder a class."""
    return _DEMO / "digits"
