"""Judges a run's findings again, on the run's own models or on new ones in their place."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dxonnx.config import Config
from dxonnx.config.messages import Origin
from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ModelError, RunError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile, ModelSource, open_file, open_files
from dxonnx.model_files.options import CHOICES
from dxonnx.models.conventions import conventions
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet, fit_models
from dxonnx.models.requirements import settings_for
from dxonnx.pipeline.loading import Models
from dxonnx.runs.records import Finding, ModelInfo, Prediction
from dxonnx.runs.run import RunData
from dxonnx.runtimes import can_use_gpu, is_gpu
from dxonnx.runtimes.cpu import describe_cpu
from dxonnx.tasks.base import Task
from dxonnx.text import some, suggest

Replacements = Models | Mapping[str, ModelSource] | None
_SCALE = {"divide": None, "mean": None, "std": None}
_READ_AT_ONCE = 16
"""Few enough findings that large images take little memory."""
_THIN = "Findings with a thin margin may come out differently."


def choose_files(run: RunData, models: Replacements, on_event: Listener) -> list[ModelFile]:
    """A file for each of the run's models, in its order."""
    olds = run.info.models
    if isinstance(models, Mapping):
        chosen = {_place(name, olds): open_file(source) for name, source in models.items()}
    else:
        chosen = _match(open_files(models), olds) if models else {}
    for place, old in enumerate(olds):
        if place not in chosen:
            if old.path is None or not os.path.exists(old.path):
                problem = f"The run's model {old.name} is not at {old.path or 'any path'}."
                raise ModelError(problem, "Name the models after the run folder.")
            chosen[place] = replace(open_file(old.path), name=old.name)
            if chosen[place].sha256 != old.sha256:
                on_event(Caution(f"{old.path} has changed since the run."))
    return [_as_recorded(chosen[place], old) for place, old in enumerate(olds)]


def _as_recorded(file: ModelFile, old: ModelInfo) -> ModelFile:
    """The file, run as the run's model was, but for the settings written after its own path."""
    if old.optimization not in CHOICES["opt"]:
        problem = f"The run's model {old.name} has the unknown optimisation level {old.optimization!r}."
        raise RunError(problem, "Get a whole copy of the run.")
    # Left open, the level is `all` too, but may drop for a file that crashes there.
    level = None if old.optimization == "all" else old.optimization
    kernels = None if old.int8 == "default" else old.int8
    return replace(
        file, options=replace(file.options, opt=file.options.opt or level, int8=file.options.int8 or kernels)
    )


def _stem(name: str) -> str:
    return re.sub(r"\.onnx(@.*)?$", "", os.path.basename(name))


def _same_settings(file: ModelFile, old: ModelInfo) -> bool:
    return (file.options.opt or "all", file.options.int8 or "default") == (old.optimization, old.int8)


def _place(name: str, olds: Sequence[ModelInfo]) -> int:
    names = [old.name for old in olds]
    places = [place for place, own in enumerate(names) if name in (own, _stem(own))]
    if len(places) != 1:
        raise ModelError(f"{name!r} names no one model of the run.{suggest(name, names)}", f"It has {some(names)}.")
    return places[0]


def _match(files: Sequence[ModelFile], olds: Sequence[ModelInfo]) -> dict[int, ModelFile]:
    """By content, then by name, then by the start of the name, and else in order if all are given."""
    chosen: dict[int, ModelFile] = {}
    left = list(files)
    for alike in (
        lambda file, old: file.sha256 == old.sha256 and _same_settings(file, old),
        lambda file, old: file.sha256 == old.sha256,
        lambda file, old: _stem(file.name) == _stem(old.name) and _same_settings(file, old),
        lambda file, old: _stem(file.name) == _stem(old.name),
        lambda file, old: len(files) < len(olds) and _stem(file.name).startswith(_stem(old.name)),
    ):
        for file in list(left):
            places = [place for place, old in enumerate(olds) if place not in chosen and alike(file, old)]  # type: ignore[no-untyped-call]
            if places:
                chosen[max(places, key=lambda place: len(olds[place].name))] = file
                left = [other for other in left if other is not file]
    free = [place for place in range(len(olds)) if place not in chosen]
    if left and len(left) != len(free):
        problem = (
            f"It isn't clear which of the run's models ({some([o.name for o in olds])}) {left[0].name} stands for."
        )
        raise ModelError(
            problem, f"Give all {len(olds)} in order, or write OLD=NEW, as in {olds[-1].name}={left[0].name}."
        )
    return chosen | dict(zip(free, left, strict=False))


def stored_config(run: RunData, reading: bool = False) -> Config:
    """The parts of the run's config that say how to judge, and how to read if asked. They name no file."""
    kept = {
        key: x for key, x in run.info.section("input").items() if key == "tensor" or (reading and key != "vocabulary")
    }
    parts = {"oracle": run.info.section("oracle"), "input": kept}
    return Origin(run.storage.describe("run.json")).validate(Config, parts)


def stored_settings(run: RunData, model: ModelInfo) -> ModelSettings:
    known = Origin(run.storage.describe("run.json")).validate(ModelSettings, model.preprocessing)
    if isinstance(known.labels, str):
        raise RunError(f"{run.folder} names a labels file outside itself.", "Get a whole copy of the run.")
    return known


def load_model_set(run: RunData, files: Sequence[ModelFile], config: Config, on_event: Listener) -> ModelSet:
    """A new model is fed as the one that it stands for, unless `config` or the saved seeds say otherwise."""
    given, settings = settings_for(files, config, on_event), []
    for file, old, own in zip(files, run.info.models, given, strict=True):
        update = own.model_dump(exclude_none=True)
        if file.sha256 != old.sha256:
            unknown = {"output": None, "output_name": None, "layout": None}
            update = unknown | (_SCALE if update.keys() & _SCALE.keys() else {}) | update
        settings.append(stored_settings(run, old).model_copy(update=update))
    findings = run.one_a_seed()
    findings = findings[:: -(-len(findings) // max(min(5_000_000 // max(math.prod(run.form.shape), 1), 100), 8))]
    seeds = run.as_seeds(findings, originals=True)

    def from_the_graph(event: object) -> None:
        if isinstance(event, Caution):
            on_event(event)

    model_set = fit_models(files, settings, seeds, stored_config(run), _on_cuda(run, on_event), from_the_graph)
    _warn_of_another_runtime(run, model_set, on_event)
    if run.info.outputs not in (None, width := model_set.sample_scores.shape[2]):
        problem = f"The run's models had {run.info.outputs} classes or outputs, and these have {width}."
        raise ModelError(problem, "Replay on models that do the same job.")
    for place, (model, old, own) in enumerate(zip(model_set.models, run.info.models, given, strict=True)):
        if model.file.sha256 != old.sha256 and model_set.task.class_count:
            answers = [finding.seed_predictions[place] for finding in findings]
            _check_scale(model, seeds, answers, model_set.task, own, on_event)
    return model_set


@dataclass(frozen=True)
class Judged:
    finding: Finding
    input: Array
    seed: Array
    disagree: bool
    predictions: list[Prediction]


def judge_saved(run: RunData, findings: Sequence[Finding], model_set: ModelSet) -> Iterator[Judged]:
    """Reads each finding from its file, and has the models judge it alone."""
    task = model_set.task
    for part, inputs, seeds, extras in run.batches(findings, _READ_AT_ONCE):
        # A lone model is held to its own answer on the seed.
        reference = task.reference(model_set.scores(seeds, extras, alone=True)) if len(model_set.models) == 1 else None
        verdicts = task.judge(model_set.scores(inputs, extras, alone=True), reference)
        for row, finding in enumerate(part):
            predictions = task.predictions(verdicts.scores[row])
            yield Judged(finding, inputs[row], seeds[row], bool(verdicts.found[row]), predictions)


def _on_cuda(run: RunData, on_event: Listener) -> bool:
    if not is_gpu(run.info.provider):
        return False
    if can_use_gpu():
        return True
    on_event(Caution(f"The run was judged on a GPU, which onnxruntime can't use here: replaying on the CPU. {_THIN}"))
    return False


def _warn_of_another_runtime(run: RunData, model_set: ModelSet, on_event: Listener) -> None:
    for name, version in {m.runtime.name: m.runtime.setup.version for m in model_set.models}.items():
        recorded = run.info.versions.get(name, "of an unknown version")
        if recorded != version:
            on_event(Caution(f"The run was judged by {name} {recorded}, and this is {version}. {_THIN}"))
    quantized = [m for m in model_set.models if m.file.quantized and not m.runtime.setup.on_gpu]
    if not quantized or is_gpu(run.info.provider):
        return
    names = some([model.name for model in quantized])
    if run.info.cpu is None:
        on_event(Caution(f"The run doesn't say what CPU it ran on, and the answers of {names} may depend on that."))
        return
    here = describe_cpu()
    on_default_kernels = any(model.file.options.int8 != "exact" for model in quantized)
    deciding = ["architecture", "int8_saturates"] if on_default_kernels else ["architecture"]
    if any(run.info.cpu.get(key) != here[key] for key in deciding):
        change = f"The run was judged on {_cpu_kind(run.info.cpu)}, and this is {_cpu_kind(here)}."
        on_event(Caution(f"{change} The answers of {names} may differ for that alone."))


def _cpu_kind(cpu: Mapping[str, Any]) -> str:
    kernels = "saturate" if cpu.get("int8_saturates") else "don't saturate"
    return f"a CPU whose int8 kernels {kernels} ({cpu.get('name')}, {cpu.get('architecture')})"


def _check_scale(
    model: Model,
    seeds: Seeds,
    answers: Sequence[object],
    task: Task,
    given: ModelSettings,
    on_event: Listener,
) -> None:
    def agreement(settings: ModelSettings) -> float:
        model.configure(settings)
        scores = np.nan_to_num(model.scores(seeds.take(np.arange(len(seeds))), seeds.extras))
        return task.label_fit(task.top_answers(scores), np.array(answers))

    inherited = model.settings
    blank = inherited.model_copy(update=given.model_dump(include=set(_SCALE)))
    model.configure(blank)
    options = {
        name: blank.model_copy(update=own) for name, own in conventions(model, seeds.form, task.class_count).items()
    }
    rated = {name: agreement(settings) for name, settings in options.items()}
    share = agreement(inherited)
    if rated and max(rated.values()) > share + 0.15:
        best = max(rated, key=lambda name: rated[name])
        share = agreement(options[best])
        on_event(Note(f"{model.name} is fed {best}, which fits the saved seeds better than the run's scale."))
    if share < 0.7:
        on_event(Caution(f"{model.name} gives the old answer on only {share:.0%} of the seeds. Is it fed rightly?"))
