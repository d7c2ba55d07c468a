"""Decides which outputs of the models are compared with which. Every output is, unless the run says why not."""

from collections.abc import Sequence

from dxonnx.config.settings import ModelSettings, OutputSettings
from dxonnx.errors import ConfigError, ModelError
from dxonnx.events import Caution, Listener, Note
from dxonnx.models.model import Model
from dxonnx.models.outputs import Output
from dxonnx.text import some, suggest

_SCORE_WORDS = ("logit", "prob", "score", "softmax", "pred")


def pair_outputs(models: Sequence[Model], main_only: bool, on_event: Listener) -> list[list[Output]]:
    """Gives, for each output that is compared, that output of each model. The main one comes first."""
    for model in models:
        _check_names(model, models)
    if main_only or any(model.settings.output_name or model.settings.output == "label" for model in models):
        group = _named_outputs(models, quiet=main_only, on_event=on_event)
        _share_room(group)
        return [group]
    lists = [_varying(model, models, on_event) for model in models]
    if len({len(own) for own in lists}) > 1:
        lists = [_without_labels(own, lists) for own in lists]
    groups = _by_name(lists)
    groups += _by_position(models, lists, groups, on_event)
    if not groups:
        raise ModelError(f"{models[0].name} has no output that can be compared.", "Check its inputs and outputs.")
    for group in groups:
        _share_room(group)
    groups.sort(key=lambda group: lists[0].index(group[0]))
    main = min(groups, key=lambda group: _unlikeliness(group[0], models[0].settings))
    return [main, *(group for group in groups if group is not main)]


def settings_of(model: Model, output: Output, main: bool) -> OutputSettings:
    """Gives an output's settings.

    The main output also has the model's own `output`, `cutoff`, `labels` and `boxes`.
    """
    listed = model.settings.outputs or {}
    own = listed.get(output.name) or listed.get(output.spec.name) or OutputSettings()
    shared = model.settings.model_dump(include={"output", "cutoff", "labels", "boxes"}) if main else {}
    return own.model_copy(update={key: value for key, value in shared.items() if getattr(own, key) is None})


def _share_room(group: Sequence[Output]) -> None:
    """Pads an output alike in all models, if its size varies in one."""
    if room := max(output.room for output in group):
        for output in group:
            output.room = room
            output.shape = None


def _check_names(model: Model, models: Sequence[Model]) -> None:
    own = [name for output in model.all_outputs for name in (output.name, output.spec.name)]
    anyones = [name for each in models for output in each.all_outputs for name in (output.name, output.spec.name)]
    asked = [(model.settings.output_name, own), *((name, anyones) for name in model.settings.outputs or ())]
    for name, known in asked:
        if name is not None and name not in known:
            problem = f"{model.name} has no output {name!r}.{suggest(name, known)}"
            raise ConfigError(problem, f"Its outputs: {some(list(dict.fromkeys(own)))}.")


def _unlikeliness(output: Output, settings: ModelSettings) -> tuple[bool, ...]:
    """Ranks an output by how unlikely it is to be the model's scores."""
    return (
        output.spec.name in output.file.constant_outputs,
        output.holds is None,
        output.is_float == (settings.output == "label"),
        len(output.shape or ()) > 1,
        "Softmax" not in output.file.endings[output.spec.name],
        not any(word in output.name.lower() for word in _SCORE_WORDS),
    )


def _named_outputs(models: Sequence[Model], quiet: bool, on_event: Listener) -> list[Output]:
    """Gives each model's `output_name`, else its output of another model's, else the one most like the scores."""
    names = {model.settings.output_name for model in models}
    chosen = []
    for model in models:
        wanted = {model.settings.output_name} if model.settings.output_name else names
        fitting = [output for output in model.all_outputs if {output.name, output.spec.name} & wanted]
        chosen.append(min(fitting or model.all_outputs, key=lambda output: _unlikeliness(output, model.settings)))
        others = [each.name for each in model.all_outputs if each is not chosen[-1] and not each.is_label]
        if others and not quiet:
            on_event(Note(f"Only {chosen[-1].name!r} of {model.name} is compared, and not {some(others)}."))
    return chosen


def _varying(model: Model, models: Sequence[Model], on_event: Listener) -> list[Output]:
    """Gives the outputs that are not constant in all models.

    An output that is constant in one model only may be that model's fault, and stays.
    """
    kept = []
    for output in model.all_outputs:
        name = output.spec.name
        having = [each for each in models if any(spec.name == name for spec in each.file.outputs)]
        if any(settings_of(each, output, main=False).ignore for each in having):
            on_event(Note(f"The output {output.name!r} is not compared, because the config says so."))
        elif len(model.all_outputs) > 1 and all(name in each.file.constant_outputs for each in having):
            on_event(Note(f"The output {output.name!r} doesn't depend on the input, and is passed over."))
        else:
            kept.append(output)
    return kept


def _without_labels(own: list[Output], lists: Sequence[Sequence[Output]]) -> list[Output]:
    """Leaves out the labels that need no partner.

    A label beside its scores has no partner in a model that gives only scores, and the other way round.
    """
    only_labels = any(all(output.is_label for output in each) for each in lists)
    if not only_labels and all(any(output.is_label for output in each) for each in lists):
        return own
    return [output for output in own if output.is_label == only_labels] or own


def _by_name(lists: Sequence[Sequence[Output]]) -> list[list[Output]]:
    named = [{output.name: output for output in own} for own in lists]
    return [[own[name] for own in named] for name in named[0] if all(name in own for own in named)]


def _by_position(
    models: Sequence[Model], lists: Sequence[Sequence[Output]], paired: Sequence[Sequence[Output]], on_event: Listener
) -> list[list[Output]]:
    """Pairs outputs whose names differ.

    Where the models have unlike numbers of them, only the likeliest are paired.
    """
    names = {group[0].name for group in paired}
    left = [[output for output in own if output.name not in names] for own in lists]
    if len({len(own) for own in left}) == 1:
        groups = [list(group) for group in zip(*left, strict=True)]
        for group in groups if len(lists[0]) > 1 else ():
            on_event(Note(f"These outputs are paired by their position: {some([each.name for each in group])}."))
        return groups
    groups = []
    if all(left) and not paired:
        pairs = zip(models, left, strict=True)
        groups = [[min(own, key=lambda each: _unlikeliness(each, model.settings)) for model, own in pairs]]
    for index, (model, own) in enumerate(zip(models, left, strict=True)):
        model.unpaired = [output.name for output in own if not any(output is group[index] for group in groups)]
        if model.unpaired:
            problem = f"Not every model has a match for {some(model.unpaired)} of {model.name}, so it isn't compared."
            on_event(Caution(problem))
    return groups
