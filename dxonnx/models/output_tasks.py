"""Gives each compared output its task, and each model's output its head."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dxonnx.config.settings import Config, OutputSettings
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Sample
from dxonnx.inputs.texts.codes import is_grouped, is_pair
from dxonnx.model_files.descriptions.label_lists import read_labels
from dxonnx.models.model import Model
from dxonnx.models.output_pairs import pair_outputs, settings_of
from dxonnx.models.outputs import Output
from dxonnx.tasks.base import Task
from dxonnx.tasks.combined import combine
from dxonnx.tasks.head import OutputSample
from dxonnx.tasks.inference import infer_task


def fit_outputs(
    models: Sequence[Model],
    few: Sample,
    many: Sample,
    labels: frozenset[str],
    config: Config,
    main_only: bool,
    on_event: Listener,
) -> Task:
    """Chooses the outputs to compare, gives each its head, and gives the task of them all.

    `few` seeds show what an output of floats is. One of labels takes `many`, to show all its classes.
    """
    groups = pair_outputs(models, main_only, on_event)
    sample = many if any(output.is_label for model in models for output in model.all_outputs) else few
    raws = [dict(zip(m.all_outputs, m.raw(*sample, alone=True, outputs=m.all_outputs), strict=True)) for m in models]
    kept: list[list[Output]] = []
    tasks = []
    for group in [groups[0], *sorted(groups[1:], key=lambda group: group[0].is_label)]:
        main = group is groups[0]
        if not main and _follows_from(models, group, kept, raws) and not _has_own_task(models, group):
            continue
        samples = [_sample(model, each, own[each], main) for model, each, own in zip(models, group, raws, strict=True)]
        fit = infer_task([replace(each, labels=labels) for each in samples] if main else samples, config, main)
        kept.append([output.read_by(head, fit.task.width) for output, head in zip(group, fit.heads, strict=True)])
        for own, before, after in zip(raws, group, kept[-1], strict=True):
            own[after] = own[before]
        tasks.append(fit.task)
    for index, model in enumerate(models):
        model.outputs = [group[index] for group in kept]
        _check_own_labels(model, raws[index], on_event)
    for task in tasks:
        if task.choice.guessed:
            guess = f"The task of {task.choice.output!r} is a guess: {task.name}, because {task.choice.reason}."
            on_event(Note(f"{guess} {task.wording.hint}"))
    return combine(tasks, len(models))


def _sample(model: Model, output: Output, raw: Array, main: bool) -> OutputSample:
    settings = settings_of(model, output, main)
    frame = model.preprocessor.frame
    pooled = output.spec.name in model.adapter.pooled
    return OutputSample(
        model.file,
        output.spec,
        output.name,
        settings,
        raw,
        output.shape,
        holds=output.holds,
        frame=frame,
        pooled=pooled,
        by_frame=model.adapter.carries_state,
        repeats=model.adapter.most_repeats(output.spec.name),
        by_token=output.spec.name in model.adapter.token_outputs and not pooled,
        of_next_token=model.adapter.predicts_next,
        paired=is_pair(model.adapter.form),
        grouped=is_grouped(model.adapter.form),
    )


def label_mismatches(labels: Array, scores: Sequence[Output], raws: dict[Output, Array]) -> int:
    """Counts the rows on which a model's own labels, `(batch, columns)`, aren't the answers of its `scores`."""

    def mismatches(column: Array) -> int:
        counts = (output.head.label_mismatches(raws[output], column, output.file.name) for output in scores)
        return min(counts, default=len(column))

    return max(map(mismatches, labels.T))


def _follows_from(
    models: Sequence[Model],
    group: Sequence[Output],
    kept: Sequence[Sequence[Output]],
    raws: Sequence[dict[Output, Array]],
) -> bool:
    """Tells whether every model's output is only the top class of its scores, which are compared instead."""

    def follows(index: int) -> bool:
        if _label_is_overruled(models[index]):
            return True
        return not label_mismatches(raws[index][group[index]], [each[index] for each in kept], raws[index])

    return all(output.is_label and follows(index) for index, output in enumerate(group))


def _label_is_overruled(model: Model) -> bool:
    """Tells whether the config says how the model's scores become its answer."""
    return bool(model.settings.cutoff or model.settings.labels)


def _has_own_task(models: Sequence[Model], group: Sequence[Output]) -> bool:
    return any(settings_of(model, output, main=False).task for model, output in zip(models, group, strict=True))


def _check_own_labels(model: Model, raws: dict[Output, Array], on_event: Listener) -> None:
    """Warns where a model also gives a label that isn't compared, and isn't its top class."""
    if _label_is_overruled(model) or model.outputs[0].is_label:
        return
    for output in model.own_labels:
        if "label" in output.name.lower() and (count := label_mismatches(raws[output], model.outputs, raws)):
            advice = "The scores are compared. Set its `cutoff`, or `output: label`."
            on_event(Caution(f"{model.name}'s own label is not its top score's class on {count} seeds. {advice}"))


def record_outputs(model: Model, task: Task, on_event: Listener) -> None:
    """Writes how the model's outputs are read into its settings, so that a run from those infers nothing."""

    def reading(output: Output, main: bool) -> OutputSettings:
        given = settings_of(model, output, main)
        texts = output.head.names if given.labels or output.head.kind == "label" else None
        listed = read_labels(Path(given.labels), on_event) if isinstance(given.labels, str) else given.labels
        return given.model_copy(update={"output": output.head.kind, "labels": texts or listed})

    if len(model.outputs) == 1:
        main = reading(model.outputs[0], main=True).model_dump(include={"output", "cutoff", "labels"})
        update = main | {"output_name": model.outputs[0].name, "outputs": None}
    else:
        outputs = {
            output.name: reading(output, part is task.parts[0]).model_copy(
                update={"task": part.name, "oracle": part.settings()}
            )
            for output, part in zip(model.outputs, task.parts, strict=True)
        }
        ignored = {name: own for name, own in (model.settings.outputs or {}).items() if own.ignore}
        update = {"output": None, "cutoff": None, "labels": None, "outputs": outputs | ignored}
    model.configure(**update)
