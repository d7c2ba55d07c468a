"""Why a seed may stay open: it is beyond the solvers, or the time is up."""

OUT_OF_TIME = "the time for a proof ran out"


class NotCovered(Exception):
    """A model, a task or a constraint is beyond a solver, so the seed stays open.

    The message follows "because", such as `a.onnx has the operator Erf`.
    """
