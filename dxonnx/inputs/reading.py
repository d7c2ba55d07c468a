"""Reads seeds, by offering them to each input type in turn. NumPy's files are opened first, since they hold any."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Caution, Note
from dxonnx.inputs import numpy_files
from dxonnx.inputs.base import WHAT_TO_PASS, Folder, ReadOptions
from dxonnx.inputs.folders import files_in, folder_labels, seed_name, suffix_of
from dxonnx.inputs.form import Array
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.types import INPUT_TYPES, input_type
from dxonnx.memory import memory_errors_as
from dxonnx.text import counted, some

SeedSource = Any
"""A path, a list of image paths, an array, a mapping of arrays, a sparse matrix or a data frame."""

_NEVER_SEEDS = (".pkl", ".pickle", ".pt", ".xlsx", ".xls", ".parquet", ".zip", ".json", ".onnx")


@dataclass(frozen=True)
class SeedReader(ReadOptions):
    training: bool = False
    """Take `x_train` from an archive that also has `x_test`."""

    def read(self, source: SeedSource, labels: Any = None) -> Seeds:
        if self.limit is not None and self.limit < 1:
            raise ConfigError(f"The limit is {self.limit}.", "Ask for at least one seed.")
        if isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], str | os.PathLike):
            source, labels = source
        if isinstance(labels, str):
            seeds = replace(self, settings=self.settings.model_copy(update={"label": labels})).read(source)
            if seeds.labels is None:
                raise SeedError(f"{seeds.source} has no column or array {labels!r}.", "Pass the labels themselves.")
            return seeds
        name = source if isinstance(source, str | os.PathLike) else "the seeds"
        with memory_errors_as(SeedError, f"reading {name}", "Pass --limit, split the seeds, or add memory."):
            seeds = self._read(source)
        if labels is not None:
            if seeds.skipped:
                raise SeedError(f"The labels can't be matched to the seeds: {some(seeds.skipped)}.", "Drop those.")
            given = np.atleast_1d(labels)[: self.limit]
            seeds = replace(seeds, labels=numpy_files.label_texts(given, len(seeds), seeds.source))
            if self.limit:
                total = len(np.atleast_1d(labels))
                seeds = self.out_of(seeds, total, numpy_files.label_texts(labels, total, seeds.source))
        if seeds.skipped:
            count = counted(len(seeds.skipped), "seed")
            self.on_event(Caution(f"Skipped {count} that can't be read: {some(seeds.skipped, 10)}."))
        self._check_range(seeds)
        return seeds

    def _read(self, source: SeedSource) -> Seeds:
        if isinstance(source, str | os.PathLike):
            return self._path(Path(source))
        if (seeds := self._offer(source)) is not None:
            return seeds
        if isinstance(source, Mapping):
            return self._arrays({key: np.asarray(value) for key, value in source.items()}, "the arrays")
        try:
            array = np.asarray(source)
        except ValueError as error:
            raise SeedError("The seeds are not all of one shape.", "Pass one array of all.") from error
        return self._arrays({"x": array}, "the array")

    def _offer(self, source: SeedSource) -> Seeds | None:
        """The seeds as the first input type that takes them reads them."""
        readings = (each.read(source, self) for each in INPUT_TYPES.values())
        return next((seeds for seeds in readings if seeds is not None), None)

    def _path(self, path: Path) -> Seeds:
        if path.is_dir():
            return self._folder(path)
        if not path.exists():
            raise SeedError(f"{path} doesn't exist.", WHAT_TO_PASS)
        suffix = suffix_of(path)
        if suffix in (".npy", ".npz"):
            return self._arrays(numpy_files.load_arrays(path), str(path))
        seeds = None if suffix in _NEVER_SEEDS else self._offer(path)
        if seeds is None:
            raise SeedError(f"{path}: {suffix} files are not read as seeds.", WHAT_TO_PASS)
        return seeds

    def _folder(self, folder: Path) -> Seeds:
        files = {seed_name(path, folder): path for path in files_in(folder)}
        if (seeds := self._offer(Folder(folder, files))) is not None:
            return seeds
        suffixes = {path.suffix.lower() for path in files.values()}
        if ".npy" in suffixes and len(files) > 1:
            return self._array_files({n: p for n, p in files.items() if p.suffix.lower() == ".npy"}, folder)
        if len(files) == 1 and suffixes & {".npy", ".npz", ".csv", ".tsv"}:
            return self._path(*files.values())
        hint = " For Drebin's feature lists, set `input: {vocabulary: FILE}` in the config." if files else ""
        raise SeedError(f"{folder} holds no image or array to use as a seed.", WHAT_TO_PASS + hint)

    def _array_files(self, files: dict[str, Path], folder: Path) -> Seeds:
        names = list(files)[: self.limit]
        loaded = [
            numpy_files.with_batch_axis(numpy_files.load_arrays(files[n])["x"], n, self.requirements) for n in names
        ]
        for name, array in zip(names, loaded, strict=True):
            if array.shape != (1, *loaded[0].shape[1:]):
                problem = f"{folder / name} is not one seed of the shape {loaded[0].shape[1:]}."
                raise SeedError(problem, "Save one seed a file, all of one shape, or pass one file of all.")
        seeds = self._arrays({"x": np.concatenate(loaded)}, str(folder))
        seeds = replace(seeds, names=names, labels=folder_labels(names))
        return self.out_of(seeds, len(files), folder_labels(list(files)))

    def _arrays(self, given: Mapping[str, Array], source: str) -> Seeds:
        key, label_key = numpy_files.pick_arrays(given, source, self.settings, self.requirements, self.training)
        if len(given) > 1:
            labelled = f", with the labels in {label_key!r}" if label_key else ""
            self.on_event(Note(f"{source}: the array {key!r} is read{labelled}."))
        whole = numpy_files.with_batch_axis(given[key], source, self.requirements)
        readings = (each.from_array(whole[: self.limit], source, self) for each in INPUT_TYPES.values())
        form, values = next(filter(None, readings))
        others = numpy_files.other_inputs(given, self.requirements.input_names[1:], len(whole), source)
        if others:
            searched = self.requirements.input_names[0]
            form = replace(form, saved_as={**form.saved_as, "format": "npz", "key": searched})
        labels = numpy_files.label_texts(given[label_key], len(whole), source) if label_key else None
        extras = {name: array[: self.limit] for name, array in others.items()}
        names = [f"{key}[{index}]" for index in range(len(values))]
        seeds = Seeds(form, values, names, labels and labels[: self.limit], extras, source)
        return self.out_of(seeds, len(whole), labels)

    def _check_range(self, seeds: Seeds) -> None:
        if self.settings.range and input_type(seeds.form).shares_one_scale:
            least = float(seeds.values.min())
            most = float(seeds.values.max())
            if least < seeds.form.low or most > seeds.form.high:
                problem = f"{seeds.source} holds values from {least:g} to {most:g}, outside `input.range`."
                raise SeedError(problem, "Give the range in stored units, such as [0, 255] for image files.")
