"""What a part of a proof raises when it is asked for more than it covers."""


class NotCovered(Exception):
    """A model, a task or a constraint is beyond a solver, so the seed stays open.

    The message follows "because", such as `a.onnx has the operator Erf`.
    """
