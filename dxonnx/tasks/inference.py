"""Works out one output's task: from the config, else from what the models say of themselves, else from clues."""

from collections.abc import Sequence
from dataclasses import replace

from dxonnx.config.settings import Config
from dxonnx.config.task_settings import ClassificationSettings, OracleSettings
from dxonnx.errors import ConfigError
from dxonnx.tasks import TASKS
from dxonnx.tasks.base import Choice, Clue, Fit, Weight
from dxonnx.tasks.head import OutputSample
from dxonnx.text import some

_BY_THE_CONFIG = "the config says so"
_MARGINS_IN_LOGITS = ("tokens", "ctc", "ranking", "generation")
"""The tasks whose `min_margin` means what a classifier's does."""


def infer_task(samples: Sequence[OutputSample], config: Config, main: bool) -> Fit:
    """Chooses and fits an output's task, from that output of each model. `main` says that labels are for it."""
    output = samples[0].name
    config = _with_margin_moved(samples, config) if main else config
    oracle = next((sample.settings.oracle for sample in samples if sample.settings.oracle), config.oracle)
    if name := _stated_task(samples, config, main):
        choice = Choice(output, _BY_THE_CONFIG, stated=True)
    else:
        name, clue = _best_clue(samples, main)
        choice = Choice(output, clue.reason, guessed=not clue.certain)
    fit = TASKS[name].fit(samples, oracle)
    if fit.task.name != name:
        choice = replace(choice, reason=f"{choice.reason}, and the models' widths differ")
    return replace(fit, task=replace(fit.task, choice=choice))


def _with_margin_moved(samples: Sequence[OutputSample], config: Config) -> Config:
    """Gives a classifier's margin to the task of a model that answers in words, where nothing else is said.

    `--min-margin` is taken for a classifier's when no task is named, since the models have not been seen by then.
    """
    given = config.oracle.section(ClassificationSettings)
    if config.oracle.named != ["classification"] or given.winner or not given.min_margin:
        return config
    name = _stated_task(samples, config.model_copy(update={"oracle": OracleSettings()}), main=True)
    name = name or _best_clue(samples, main=True)[0]
    if name not in _MARGINS_IN_LOGITS:
        return config
    return config.model_copy(update={"oracle": OracleSettings.model_validate({name: {"min_margin": given.min_margin}})})


def _stated_task(samples: Sequence[OutputSample], config: Config, main: bool) -> str | None:
    """Gives the task that the config names or implies for an output, if any."""
    settings = [sample.settings for sample in samples]
    named = list(dict.fromkeys(given.task for given in settings if given.task))
    if len(named) > 1:
        raise ConfigError(f"The output {samples[0].name!r} is given the tasks {some(named)}.", "Give it one.")
    if named or config.task:
        return named[0] if named else config.task
    sections = next((given.oracle.named for given in settings if given.oracle), config.oracle.named if main else [])
    if len(sections) == 1:
        return sections[0]
    if any(given.output == "values" for given in settings):
        return "regression"
    if samples[0].by_frame and any(given.output or given.cutoff for given in settings):
        return "activity" if len(samples[0].shape or ()) <= 1 else None
    one_score = all(sample.raw.shape[1] == 1 for sample in samples)
    if any(given.output == "sigmoid" for given in settings) and not any(sample.raw.shape[1] == 1 for sample in samples):
        return "multilabel"
    if samples[0].flat and any(given.output or given.cutoff or (given.labels and one_score) for given in settings):
        return "classification"
    return None


def _best_clue(samples: Sequence[OutputSample], main: bool) -> tuple[str, Clue]:
    """Gives the task that the first model's output points to, with the clue.

    A copy may be broken, so its clue counts only where it is certain and the first model shows little.
    """
    if main and (stated := next((sample.file for sample in samples if sample.file.stated_task in TASKS), None)):
        return str(stated.stated_task), Clue(Weight.GRAPH, f"{stated.name} describes itself so", certain=True)
    first, *others = map(_strongest, samples)
    if any(sample.settings.labels for sample in samples) and samples[0].flat and first[0] != "multilabel":
        return "classification", Clue(Weight.LABELS, "the config names its classes", certain=True)
    if first[1].weight > Weight.SHAPE and first[0] != "classification":
        return first
    return next((each for each in (first, *others) if each[1].certain), first)


def _strongest(sample: OutputSample) -> tuple[str, Clue]:
    """Gives the task with the weightiest clue in one model's output, and that clue."""
    clues = [(name, clue) for name, task in TASKS.items() if (clue := task.recognise(sample))]
    return max(clues, key=lambda each: (each[1].weight, each[1].certain))
