"""The constraints on texts. Each keeps a text readable."""

from dxonnx.constraints.texts.case import Case
from dxonnx.constraints.texts.punctuation import Punctuation
from dxonnx.constraints.texts.substitute import Substitute
from dxonnx.constraints.texts.typos import Typos
from dxonnx.constraints.texts.whitespace import Whitespace

__all__ = ["Case", "Punctuation", "Substitute", "Typos", "Whitespace"]
