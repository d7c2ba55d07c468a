"""No gate passes where dxonnx's own choice of a model's input scale may be what hides its fault."""

from collections.abc import Sequence

from dxonnx.runs.records import GateResult, ModelInfo, RunInfo

_SCALE = ("divide", "mean", "std", "channels")


def _scale(model: ModelInfo) -> list[object]:
    return [model.preprocessing.get(key) for key in _SCALE]


def _doubt(info: RunInfo, baseline: RunInfo | None) -> str | None:
    for place, model in enumerate(info.models):
        if model.scale_choice == "apart":
            return f"{model.name} has the layers of an earlier model, and works only at another scale"
        if baseline and model.scale_choice and _scale(model) != _scale(baseline.models[place]):
            return f"{model.name} was given another scale than the baseline's {baseline.models[place].name}"
    return None


def unless_scaled_apart(results: Sequence[GateResult], info: RunInfo, baseline: RunInfo | None) -> list[GateResult]:
    """The results, with each pass turned into "could not tell" where there is such a doubt."""
    doubt = _doubt(info, baseline)

    def unsettled(gate: GateResult) -> GateResult:
        detail = f"{gate.detail}, but {doubt}. Write each model's `divide`, `mean` and `std` in the config"
        return gate.model_copy(update={"passed": False, "settled": False, "detail": detail})

    return [unsettled(gate) if doubt and gate.passed else gate for gate in results]
