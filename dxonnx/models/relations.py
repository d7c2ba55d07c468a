"""A relation says what the models of a command are to each other, and so how they are loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dxonnx.config.settings import Config, ModelSettings
from dxonnx.errors import ModelError
from dxonnx.events import Caution, Listener, Note
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import input_type
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tokenizers import stated_pooling
from dxonnx.models.adapters import open_adapter
from dxonnx.models.adapters.base import Adapter
from dxonnx.models.descriptions import recorded, warn_of_unused_names
from dxonnx.models.model import Model
from dxonnx.models.model_set import FEW_SEEDS, ModelSet, sample_of
from dxonnx.models.output_tasks import fit_outputs, record_outputs
from dxonnx.models.pooling import has_token_vectors, token_vectors
from dxonnx.models.saturation import warn_of_saturated_seeds
from dxonnx.models.scales.chooser import ScaleChooser, feed_like_original
from dxonnx.models.scales.conventions import default_convention
from dxonnx.models.symptoms import refuse_random, warn_of_symptoms
from dxonnx.runtimes import open_runtimes
from dxonnx.tasks.base import Calibration, Task
from dxonnx.text import some


class ModelRelation:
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
        adapters: list[Adapter] = []
        for file, runtime, given in zip(files, open_runtimes(files, cuda, on_event), settings, strict=True):
            adapters.append(open_adapter(file, runtime, given, seeds, config.input.tensor, *adapters[:1]))
        for adapter, given in zip(adapters, settings, strict=True):
            adapter.announce(given, seeds, on_event)
            _refuse_rounding(adapter)
        seeds = self._to_learn_from(adapters[0], seeds)
        models, task = self._fit_task(_with_pooling(adapters, config, on_event), settings, seeds, config, on_event)
        task, labels = task.read_labels(seeds.labels, on_event)
        warn_of_unused_names(files, task.class_count, on_event)
        rows = sample_of(seeds, width=max(task.width, *(model.output_size for model in models)))
        sample = seeds.batch(rows)
        self._choose_scales(models, ScaleChooser(sample, None if labels is None else labels[rows], task, on_event))
        # Where inputs are placed among the seeds, no batch may move those.
        outputs = [each.raw(*sample, alone=True) if task.keeps_seeds else each.raw_on_sample(sample) for each in models]
        for model, raws in zip(models, outputs, strict=True):
            for output, raw in zip(model.outputs, raws, strict=True):
                output.head.learn_seeds(raw)
        pairs = zip(models, outputs, strict=True)
        scores = np.stack([model.scores_of(raws, sample[0]) for model, raws in pairs], axis=1)
        task = task.calibrated(Calibration(scores, [seeds.names[row] for row in rows], self._earlier_task(), on_event))
        for index, model in enumerate(models):
            record_outputs(model, task, on_event)
            warn_of_saturated_seeds(model, task, *sample, scores[:, index], on_event)
        model_set = ModelSet(models, task, labels, scores, outputs, rows)
        self._finish(model_set, on_event)
        return model_set

    def _fit_task(
        self,
        adapters: Sequence[Adapter],
        settings: Sequence[ModelSettings],
        seeds: Seeds,
        config: Config,
        on_event: Listener,
    ) -> tuple[list[Model], Task]:
        """Looks at the outputs with each model at its likeliest scale, since the right one isn't known yet."""
        few = seeds.batch(sample_of(seeds, FEW_SEEDS))
        models: list[Model] = []
        for adapter, given in zip(adapters, settings, strict=True):
            if given.divide == 255 and input_type(seeds.form).has_unit_pixels:
                name = adapter.file.name
                on_event(Caution(f"The seeds already run from 0 to 1, and {name} is set to divide them by 255."))
            likeliest = adapter.with_settings(**default_convention(adapter))
            models.append(Model(likeliest, given, few, config.task, models[0].all_outputs if models else ()))
        labels = frozenset(seeds.labels or ()) - {""}
        task = fit_outputs(models, few, seeds.batch(sample_of(seeds)), labels, config, self.main_only, on_event)
        for model, adapter in zip(models, adapters, strict=True):
            model.try_out(*few)
            model.configure(**dict(adapter.settings))
        return models, task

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

    def _to_learn_from(self, first: Adapter, seeds: Seeds) -> Seeds:
        return seeds

    def _choose_scales(self, models: Sequence[Model], chooser: ScaleChooser) -> None:
        chooser.choose(models)

    def _earlier_task(self) -> Task | None:
        """Gives the task that lends the tolerances which would otherwise be inferred."""
        return None

    def _finish(self, model_set: ModelSet, on_event: Listener) -> None:
        """Refuses loaded models that the command can't test, and warns of doubtful ones."""


@dataclass(frozen=True)
class Peers(ModelRelation):
    """Loads models that do one job, of which none is trusted more than another."""

    baseline: Task | None = None
    """The task of an earlier run, which lends the tolerances that would be inferred."""

    def _earlier_task(self) -> Task | None:
        return self.baseline

    def _finish(self, model_set: ModelSet, on_event: Listener) -> None:
        refuse_random(model_set)
        warn_of_symptoms(model_set, on_event)
        classes = len(model_set.task.class_names or ())
        for model in model_set.models:
            model.configure(**recorded(model.file, model.settings, model.preprocessor.spec.layout, classes))


@dataclass(frozen=True)
class Replayed(ModelRelation):
    """Loads models that stand for those of a stored run, and are compared on the same outputs."""

    outputs: int
    """How many outputs the run compared."""

    @property
    def main_only(self) -> bool:
        return self.outputs == 1

    def _finish(self, model_set: ModelSet, on_event: Listener) -> None:
        refuse_random(model_set)


@dataclass(frozen=True)
class Copies(ModelRelation):
    """Loads an original, which comes first, and its copies, which are fed as it is."""

    lossy: bool
    """Whether the copies may differ from it even at full precision, so that a verdict may hang on its input scale."""

    def _adjusted(
        self, files: Sequence[ModelFile], settings: Sequence[ModelSettings], on_event: Listener
    ) -> list[ModelSettings]:
        inherited = {"letterbox": settings[0].letterbox}
        return [given.model_copy(update=inherited) if given.letterbox is None else given for given in settings]

    def _to_learn_from(self, first: Adapter, seeds: Seeds) -> Seeds:
        return first.to_learn_from(seeds)

    def _choose_scales(self, models: Sequence[Model], chooser: ScaleChooser) -> None:
        original, *copies = models
        if self.lossy or any(model.file.quantized or model.file.has_halves for model in models):
            chooser.choose_for_original(original)
        else:
            chooser.choose([original])
        for copy in copies:
            feed_like_original(original, copy)
        chooser.choose(copies)

    def _finish(self, model_set: ModelSet, on_event: Listener) -> None:
        if (original := model_set.models[0]).is_random:
            problem = f"The original, {original.name}, answers differently when it is asked twice about one input."
            remedy = "Export it in inference mode, without dropout or noise."
            if len(original.file.inputs) > 1:
                remedy += " If an input scales its noise, set that to 0 under `models.default.inputs` in the config."
            raise ModelError(problem, remedy)


def _refuse_rounding(adapter: Adapter) -> None:
    """Refuses to round a feature for an integer input, which would make findings of dxonnx's own doing."""
    settings = adapter.settings
    if (settings.divide, settings.mean, settings.std) != (None, None, None):
        return
    for spec, features in adapter.preprocessor.integer_inputs():
        if (feature := input_type(adapter.form).feature_unfit_for(spec.dtype, features)) is not None:
            problem = f"{adapter.file.name} takes {spec.dtype}, but the seeds' {feature!r} holds other values."
            raise ModelError(problem, "Mend the column, or scale it with `divide` in the config.")


def _with_pooling(adapters: Sequence[Adapter], config: Config, on_event: Listener) -> list[Adapter]:
    """Chooses a pooling where the settings leave it open. An output that is compared value by value has none."""
    files = [adapter.file for adapter in adapters]
    names = {name for file in files for name in token_vectors(file)}
    undecided = [one for one in adapters if not one.settings.pooling and has_token_vectors(one.file, files)]
    listed = [(name, own) for adapter in adapters for name, own in (adapter.settings.outputs or {}).items()]
    tasks = {config.task, *(own.task for name, own in listed if name in names)}
    tokenizers = (Path(adapter.settings.tokenizer) for adapter in adapters if adapter.settings.tokenizer)
    stated = stated_pooling(next(tokenizers, None))
    pooling: str | tuple[str, ...] = stated if len(stated) > 1 else (*stated, "mean")[0]
    if tasks & {"values", "tokens"} or config.oracle.named in (["values"], ["tokens"]):
        pooling = "none"
    decided = {adapter: adapter.with_settings(pooling=pooling) for adapter in undecided}
    if pooled := [repr(name) for adapter in decided.values() for name in adapter.pooled]:
        subject = some(list(dict.fromkeys(pooled)))
        if stated:
            on_event(Note(f"{subject} is pooled by {' and '.join(stated)}, as the model's pooling config says."))
        else:
            on_event(Note(f"{subject} is pooled by the mean of its tokens. For the first, set `pooling: cls`."))
    return [decided.get(adapter, adapter) for adapter in adapters]
