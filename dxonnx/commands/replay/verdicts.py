"""Judges a run's findings again, on the run's own models or on new ones in their place."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dxonnx.commands.replay.constraints import Rechecker
from dxonnx.config import Config
from dxonnx.config.messages import Origin
from dxonnx.config.property_specs import PropertySettings
from dxonnx.config.settings import ModelSettings
from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener, Note, only_cautions
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.model_files.file import ModelFile
from dxonnx.models.model import Model
from dxonnx.models.model_set import ModelSet
from dxonnx.models.relations import Replayed
from dxonnx.models.requirements import settings_for
from dxonnx.models.scales.trials import match_old_answers
from dxonnx.oracles import build_oracles
from dxonnx.oracles.base import Oracle
from dxonnx.oracles.properties import build_properties
from dxonnx.runs.kept_files import kept_seeds
from dxonnx.runs.records import Finding, Prediction
from dxonnx.runs.run import RunData
from dxonnx.runtimes import can_use_gpu, is_gpu, versions_of
from dxonnx.runtimes.cpu import describe_cpu
from dxonnx.session import RunSources, Session
from dxonnx.tasks.base import Task
from dxonnx.text import some

_READ_AT_ONCE = 16
"""Few enough findings that large images take little memory."""
_THIN = "Findings with a thin margin may come out differently."
_SAMPLE_VALUES = 5_000_000
"""The saved seeds that models are fitted to hold about this many values, so that they take little memory."""
_FEWEST_SAMPLED = 8
_MOST_SAMPLED = 100
"""Enough seeds to tell one way of feeding a model from another."""
_LEAST_AGREEMENT = 0.7
"""A model that does the old one's job gives its answer on more of the seeds than this."""


def load_model_set(
    run: RunData, files: Sequence[ModelFile], config: Config, on_event: Listener
) -> tuple[ModelSet, list[str]]:
    """Gives the models, and the reasons to doubt that findings which no longer hold on them are fixed.

    A new model is fed as the one that it stands for, unless `config` or the saved seeds say otherwise.
    """
    given = settings_for(files, config, on_event)
    findings = _sampled_findings(run)
    seeds = run.as_seeds(findings, originals=True)
    sources = RunSources(files, kept_seeds(run) or seeds, settings=given, run=run, counterparts=range(len(files)))
    relation = Replayed(len(run.task.parts))
    model_set = Session.open(sources, Config(), only_cautions(on_event), relation, _on_cuda(run, on_event)).model_set
    _warn_of_another_runtime(run, model_set, on_event)
    if run.info.outputs not in (None, width := model_set.sample_scores.shape[2]):
        problem = f"The run's models had {run.info.outputs} classes or outputs, and these have {width}."
        raise ModelError(problem, "Replay on models that do the same job.")
    if [part.name for part in model_set.task.parts] != [part.name for part in run.task.parts]:
        problem = f"These models' outputs are not those of the run: {some([each.output for each in run.info.tasks])}."
        raise ModelError(problem, "Give each of their `outputs` its `task` in --config.")
    model_set = replace(model_set, task=run.task.spelled_by(model_set.task)) if run.info.tasks else model_set
    are_new = [file.sha256 != old.sha256 for file, old in zip(files, run.info.models, strict=True)]
    doubts = []
    for index, (model, own) in enumerate(zip(model_set.models, given, strict=True)):
        if are_new[index] and model_set.task.class_count:
            answers = run.task.labels.main_answers([finding.seed_predictions[index] for finding in findings])
            if scale := _choose_scale(model, seeds, answers, model_set.task, own, on_event):
                doubts.append(f"That {model.name} takes {scale} is a guess. Write its scale in --config.")
        # Beside one of the run's own models, a new one that doesn't do the job can't make the findings go away.
        if all(are_new) and not _does_the_job(model_set, index, findings, seeds):
            doubts.append(f"{model.name} doesn't answer the seeds as the run's models did. Is it fed rightly?")
    return model_set, doubts


def _does_the_job(model_set: ModelSet, index: int, findings: Sequence[Finding], seeds: Seeds) -> bool:
    """Tells whether a new model gives most seeds a class that an old one gave or, for other tasks, responds to them."""
    task = model_set.task
    scores = model_set.models[index].scores(seeds.take(np.arange(len(seeds))), seeds.extras)
    if not task.class_count:
        return len(seeds.distinct()) == 1 or bool(np.ptp(scores, axis=0).any())
    answers = task.labels.top_answers(np.nan_to_num(scores)).tolist()
    kept = [now in task.labels.main_answers(then.seed_predictions) for now, then in zip(answers, findings, strict=True)]
    return bool(np.mean(kept) >= _LEAST_AGREEMENT)


def _sampled_findings(run: RunData) -> list[Finding]:
    """Picks findings of different seeds, from all over the run."""
    findings = run.one_a_seed()
    fitting = _SAMPLE_VALUES // max(math.prod(run.form.shape), 1)
    count = max(min(fitting, _MOST_SAMPLED), _FEWEST_SAMPLED)
    return findings[:: math.ceil(len(findings) / count)]


@dataclass(frozen=True)
class Judged:
    """A saved finding with the models' present verdict on it."""

    finding: Finding
    input: Array
    seed: Array
    disagree: bool
    answers_differ: bool
    """Whether they disagree, or would without the small margin that is only there to allow for rounding."""
    predictions: list[Prediction]


def _oracles(run: RunData, model_set: ModelSet) -> list[Oracle]:
    origin = Origin(run.storage.describe("run.json"))
    settings = [origin.validate(PropertySettings, stored.settings) for stored in run.info.properties]
    return build_oracles(model_set.task, len(model_set.models), build_properties(settings, model_set, run.form))


def judge_saved(run: RunData, findings: Sequence[Finding], model_set: ModelSet) -> Iterator[Judged]:
    """Reads each finding from its file, and has the models judge it alone."""
    oracles = _oracles(run, model_set)
    rechecker = Rechecker(run)

    def judged(finding: Finding, found: Array, seed: Array, scores: Array, seed_scores: Array | None) -> Judged:
        oracle = oracles[finding.constraint_id or 0] if oracles[0].has_own_constraint else oracles[0]
        expected = None
        if seed_scores is not None:
            reference = oracle.remember(seed_scores[None])
            expected = oracle.expect(
                reference, lambda: [rechecker.motion(finding, seed.shape)], lambda: (seed[None], found[None])
            )
        verdicts = oracle.judge(scores[None], expected)
        differ = bool(oracle.fails_at_all(verdicts)[0])
        return Judged(finding, found, seed, bool(verdicts.found[0]), differ, oracle.task.predictions(scores))

    for batch, inputs, seeds, extras in run.batches(findings, _READ_AT_ONCE):
        seed_scores = model_set.scores(seeds, extras, alone=True) if oracles[0].needs_seeds else [None] * len(batch)
        yield from map(judged, batch, inputs, seeds, model_set.scores(inputs, extras, alone=True), seed_scores)


def _on_cuda(run: RunData, on_event: Listener) -> bool:
    """Tells whether to judge on the GPU, as the run did, and warns where that can't be."""
    if not is_gpu(run.info.provider):
        return False
    if can_use_gpu():
        return True
    on_event(Caution(f"The run was judged on a GPU, which onnxruntime can't use here: replaying on the CPU. {_THIN}"))
    return False


def _warn_of_another_runtime(run: RunData, model_set: ModelSet, on_event: Listener) -> None:
    """Warns where the runtime's version or the CPU differs from the run's in a way that may change answers."""
    for name, version in versions_of(model.runtime for model in model_set.models).items():
        recorded = run.info.versions.get(name, "of an unknown version")
        took_part = name in run.info.versions or any(old.runtime == name for old in run.info.models)
        if took_part and recorded != version:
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
    """Describes a CPU by what decides its int8 results."""
    kernels = "saturate" if cpu.get("int8_saturates") else "don't saturate"
    return f"a CPU whose int8 kernels {kernels} ({cpu.get('name')}, {cpu.get('architecture')})"


def _choose_scale(
    model: Model,
    seeds: Seeds,
    answers: Sequence[object],
    task: Task,
    given: ModelSettings,
    on_event: Listener,
) -> str | None:
    """Feeds a new model at another scale than the run's where that fits far better, and then gives its name."""

    best, share = match_old_answers(model, given, seeds.batch(np.arange(len(seeds))), np.array(answers), task)
    if best:
        on_event(Note(f"{model.name} is fed {best}, which fits the saved seeds better than the run's scale."))
    if share < _LEAST_AGREEMENT:
        on_event(Caution(f"{model.name} gives the old answer on only {share:.0%} of the seeds. Is it fed rightly?"))
    return best
