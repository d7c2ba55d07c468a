"""Whether a run's findings are the doing of this CPU's int8 kernels."""

from dataclasses import replace

from dxonnx.commands.replay.verdicts import judge_saved
from dxonnx.events import Caution, Listener
from dxonnx.models.model_set import ModelSet
from dxonnx.models.saturation import exact_name, with_exact_kernels
from dxonnx.runs.run import RunData


def warn_of_saturated_findings(run: RunData, model_set: ModelSet, on_event: Listener) -> None:
    """Judges the findings again with exact kernels, if a model of `model_set` can saturate here."""
    exact = {model: with_exact_kernels(model, on_event) for model in model_set.models}
    if not any(exact.values()):
        return
    exact_set = replace(model_set, models=[exact.get(model) or model for model in model_set.models])
    lost = sum(not judged.disagree for judged in judge_saved(run, run.findings, exact_set))
    if lost:
        names = " ".join(exact_name(model) for model in exact if exact[model])
        count = f"{lost:,} of {len(run.findings):,} findings"
        on_event(Caution(f"{count} don't hold with exact int8 kernels: this CPU's saturate. Pass {names}."))
