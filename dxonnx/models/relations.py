"""A relation says what the models of a command are to each other, and so how they are loaded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dxonnx.config.settings import Config, ModelSettings
from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import ModelFile
from dxonnx.models.conventions import choose_scales, default_convention
from dxonnx.models.described import recorded, warn_of_unused_names
from dxonnx.models.fitting import Sample, fit_outputs, record_outputs
from dxonnx.models.model import Model
from dxonnx.models.model_set import FEW_SEEDS, ModelSet, sample_of
from dxonnx.models.opening import choose_pooling, open_model
from dxonnx.models.saturation import warn_of_saturated_seeds
from dxonnx.models.symptoms import refuse_random, warn_of_symptoms
from dxonnx.runtimes import open_runtimes
from dxonnx.tasks.base import Calibration, Task


class Relation:
    """Loads models that are nothing to each other, and finds no fault with them. A subclass changes single steps."""

    @property
    def main_only(self) -> bool:
        """Tells whether all outputs but the main one are left out."""
        return False

    def load(
        self,
        files: Sequence[ModelFile],
        settings: Sequence[ModelSettings],
        seeds: Seeds,
        config: Config,
        cuda: bool,
        on_event: Listener,
    ) -> ModelSet:
        """Loads the models, and works out whatever their settings leave open."""
        settings = self._adjusted(files, settings, on_event)
        loaded = zip(files, open_runtimes(files, cuda, on_event), settings, strict=True)
        models = [open_model(file, runtime, given, seeds, config, on_event) for file, runtime, given in loaded]
        for model in models:
            _check_whole(model, seeds)
            model.declare_outputs(*seeds.batch(sample_of(seeds, 1)))
        choose_pooling(models, config, on_event)
        task, labels = _fit_task(models, seeds, config, self.main_only, on_event).read_labels(seeds.labels, on_event)
        warn_of_unused_names(files, task.class_count, on_event)
        rows = sample_of(seeds, width=max(task.width, *(model.output_size for model in models)))
        sample = seeds.batch(rows)
        self._choose_scales(models, seeds.form, sample, None if labels is None else labels[rows], task, on_event)
        # Where inputs are placed among the seeds, no batch may move those.
        outputs = [model.raw(*sample, alone=task.keeps_seeds) for model in models]
        for model, raws in zip(models, outputs, strict=True):
            for output, raw in zip(model.outputs, raws, strict=True):
                output.head.learn_seeds(raw)
        scores = np.stack([model.scores_of(raws) for model, raws in zip(models, outputs, strict=True)], axis=1)
        task = task.calibrated(Calibration(scores, [seeds.names[row] for row in rows], self._earlier_task(), on_event))
        for index, model in enumerate(models):
            record_outputs(model, task, on_event)
            warn_of_saturated_seeds(model, task, *sample, scores[:, index], on_event)
        model_set = ModelSet(models, task, labels, scores, outputs, rows)
        self._finish(model_set, on_event)
        return model_set

    def _adjusted(
        self, files: Sequence[ModelFile], settings: Sequence[ModelSettings], on_event: Listener
    ) -> list[ModelSettings]:
        """Gives the settings that the models start from."""
        adjusted = list(settings)
        for index, (file, given) in enumerate(zip(files, settings, strict=True)):
            if "SVMClassifier" in file.operators and not (given.output or given.output_name or given.cutoff):
                on_event(Note(f"{file.name} is an SVM, whose top score need not be its label: the label is compared."))
                adjusted[index] = given.model_copy(update={"output": "label"})
        return adjusted

    def _choose_scales(
        self,
        models: Sequence[Model],
        form: InputSpec,
        sample: Sample,
        labels: Array | None,
        task: Task,
        on_event: Listener,
    ) -> None:
        choose_scales(models, form, sample, labels, task, on_event)

    def _earlier_task(self) -> Task | None:
        """Gives the task that lends the tolerances which would otherwise be inferred."""
        return None

    def _finish(self, model_set: ModelSet, on_event: Listener) -> None:
        """Refuses loaded models that the command can't test, and warns of doubtful ones."""


@dataclass(frozen=True)
class Peers(Relation):
    """Models that do one job, of which none is trusted more than another."""

    baseline: Task | None = None
    """The task of an earlier run, which lends the tolerances that would be inferred."""

    def _earlier_task(self) -> Task | None:
        return self.baseline

    def _finish(self, model_set: ModelSet, on_event: Listener) -> None:
        refuse_random(model_set)
        warn_of_symptoms(model_set, on_event)
        classes = len(model_set.task.class_names or ())
        for model in model_set.models:
            model.configure(recorded(model.file, model.settings, model.preprocessor.spec.layout, classes))


@dataclass(frozen=True)
class Replayed(Relation):
    """Models that stand for those of a stored run, and are compared on the same outputs."""

    outputs: int
    """How many outputs the run compared."""

    @property
    def main_only(self) -> bool:
        return self.outputs == 1

    def _finish(self, model_set: ModelSet, on_event: Listener) -> None:
        refuse_random(model_set)


@dataclass(frozen=True)
class Copies(Relation):
    """An original, which comes first, and its copies, which are fed as it is."""

    lossy: bool
    """Whether the copies may differ from it even at full precision, so that a verdict may hang on its input scale."""

    def _adjusted(
        self, files: Sequence[ModelFile], settings: Sequence[ModelSettings], on_event: Listener
    ) -> list[ModelSettings]:
        inherited = {"letterbox": settings[0].letterbox}
        return [given.model_copy(update=inherited) if given.letterbox is None else given for given in settings]

    def _choose_scales(
        self,
        models: Sequence[Model],
        form: InputSpec,
        sample: Sample,
        labels: Array | None,
        task: Task,
        on_event: Listener,
    ) -> None:
        original, *copies = models
        weigh = self.lossy or any(model.file.quantized or model.file.has_halves for model in models)
        choose_scales([original], form, sample, labels, task, on_event, weigh)
        for copy in copies:
            _feed_alike(original, copy)
        choose_scales(copies, form, sample, labels, task, on_event)

    def _finish(self, model_set: ModelSet, on_event: Listener) -> None:
        if (original := model_set.models[0]).is_random:
            problem = f"The original, {original.name}, answers differently when it is asked twice about one input."
            raise ModelError(problem, "Export it in inference mode, without dropout or noise.")


def _check_whole(model: Model, seeds: Seeds) -> None:
    """Rounding a feature for an integer input would make findings of dxonnx's own doing."""
    settings = model.settings
    if (settings.divide, settings.mean, settings.std) != (None, None, None):
        return
    for spec, places in model.preprocessor.integer_inputs():
        if (feature := input_type(seeds.form).feature_unfit_for(spec.dtype, places)) is not None:
            problem = f"{model.name} takes {spec.dtype}, but the seeds' {feature!r} holds other values."
            raise ModelError(problem, "Mend the column, or scale it with `divide` in the config.")


def _fit_task(models: Sequence[Model], seeds: Seeds, config: Config, main_only: bool, on_event: Listener) -> Task:
    """Looks at the outputs with each model at its likeliest scale, since the right one isn't known yet."""
    given = [model.settings for model in models]
    few = seeds.batch(sample_of(seeds, FEW_SEEDS))
    for model, own in zip(models, given, strict=True):
        if own.divide == 255 and input_type(seeds.form).has_unit_pixels:
            on_event(Caution(f"The seeds already run from 0 to 1, and {model.name} is set to divide them by 255."))
        model.configure(own.model_copy(update=default_convention(model, seeds.form)))
        model.learn_outputs(*few, config.task, models[0].all_outputs)
    labels = frozenset(seeds.labels or ()) - {""}
    task = fit_outputs(models, few, seeds.batch(sample_of(seeds)), labels, config, main_only, on_event)
    for model, own in zip(models, given, strict=True):
        model.try_out(*few)
        model.configure(own)
    return task


def _feed_alike(original: Model, copy: Model) -> None:
    """A copy that needs another scale than its original is not the same model, unless its input's type says so."""
    first, second = (model.file.description.scale for model in (original, copy))
    if first and second and first.value != second.value:
        # It ships with a scale of its own, and is tested as it will be fed.
        return
    given = copy.settings
    scale = {"divide", "mean", "std"}
    whole = ["int" in model.preprocessor.spec.dtype for model in (original, copy)]
    if not given.model_dump(include=scale, exclude_none=True) and whole[0] == whole[1]:
        inherited = original.settings.model_dump(include={*scale, "channels"}, exclude_none=True)
        copy.configure(
            copy.settings.model_copy(update=inherited | {"channels": given.channels or inherited.get("channels")})
        )
        copy.guessed = original.guessed
