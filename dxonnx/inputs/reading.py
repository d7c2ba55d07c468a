"""Finds out what kind of seeds it was given, and reads them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.config.settings import InputSettings
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Caution, Listener, Note, ignore
from dxonnx.inputs import arrays, images, sparse
from dxonnx.inputs.delimited import read_grid
from dxonnx.inputs.folders import files_in, folder_labels, seed_name
from dxonnx.inputs.form import Array, InputRequirements
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.tables import frame_grid, table_seeds
from dxonnx.memory import memory_errors_as
from dxonnx.text import counted, read_text, some

SeedSource = Any
"""A path, a list of image paths, an array, a mapping of arrays, a sparse matrix or a data frame."""

_SVMLIGHT = (".svm", ".svmlight", ".libsvm")
_NOTES = (".md", ".txt", ".json", ".yaml", ".yml", ".csv", ".xml")
_KINDS = "Pass a folder of images, or a .npy, .npz, .csv, .tsv or .svm file."


@dataclass(frozen=True)
class SeedReader:
    settings: InputSettings = InputSettings()  # noqa: RUF009
    requirements: InputRequirements = InputRequirements()  # noqa: RUF009
    limit: int | None = None
    on_event: Listener = ignore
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
            seeds = replace(seeds, labels=arrays.label_texts(given, len(seeds), seeds.source))
            if self.limit:
                total = len(np.atleast_1d(labels))
                seeds = self._out_of(seeds, total, arrays.label_texts(labels, total, seeds.source))
        if seeds.skipped:
            count = counted(len(seeds.skipped), "seed")
            self.on_event(Caution(f"Skipped {count} that can't be read: {some(seeds.skipped, 10)}."))
        self._check_range(seeds)
        return seeds

    def _read(self, source: SeedSource) -> Seeds:
        if isinstance(source, str | os.PathLike):
            return self._path(Path(source))
        if hasattr(source, "iloc") and hasattr(source, "columns"):
            return table_seeds(frame_grid(source, self.limit), self.settings, self.requirements, self.on_event)
        if hasattr(source, "tocsr"):
            matrix = source.tocsr()[: self.limit].astype(np.float32)
            form = sparse.sparse_form(matrix, self._vocabulary(), {"format": "svmlight", "base": 1})
            return Seeds(form, matrix, [f"row {i}" for i in range(matrix.shape[0])], source="the matrix")
        if isinstance(source, Mapping):
            return self._arrays({key: np.asarray(value) for key, value in source.items()}, "the arrays")
        if isinstance(source, Sequence) and source and isinstance(source[0], str | os.PathLike):
            paths = [Path(os.path.abspath(path)) for path in source]
            folder = Path(os.path.commonpath([path.parent for path in paths]))
            return self._images({seed_name(path, folder): path for path in paths}, str(folder))
        try:
            array = np.asarray(source)
        except ValueError as error:
            raise SeedError("The seeds are not all of one shape.", "Pass one array of all.") from error
        return self._arrays({"x": array}, "the array")

    def _path(self, path: Path) -> Seeds:
        if path.is_dir():
            return self._folder(path)
        if not path.exists():
            raise SeedError(f"{path} doesn't exist.", _KINDS)
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if suffix in images.SUFFIXES:
            return self._images({path.name: path}, str(path))
        if suffix in (".npy", ".npz"):
            return self._arrays(arrays.load_arrays(path), str(path))
        if suffix in (".pkl", ".pickle", ".pt", ".xlsx", ".xls", ".parquet", ".zip", ".json", ".onnx"):
            raise SeedError(f"{path}: {suffix} files are not read as seeds.", _KINDS)
        text = "" if suffix in _SVMLIGHT else read_text(path, SeedError)
        if suffix in _SVMLIGHT or (suffix not in (".csv", ".tsv") and _is_svmlight(text)):
            return sparse.read_svmlight(path, self._vocabulary(), self.requirements, self.limit, self.on_event)
        grid = read_grid(text, str(path), self.settings.header, self.limit, self.on_event)
        return table_seeds(grid, self.settings, self.requirements, self.on_event)

    def _vocabulary(self) -> list[str] | None:
        path = self.settings.vocabulary
        return sparse.read_vocabulary(Path(path), self.requirements) if path else None

    def _folder(self, folder: Path) -> Seeds:
        files = {seed_name(path, folder): path for path in files_in(folder)}
        if vocabulary := self._vocabulary():
            listing = Path(self.settings.vocabulary or "").resolve()
            lists = {n: p for n, p in files.items() if p.name != sparse.FAMILIES and p.resolve() != listing}
            seeds = sparse.read_feature_lists(folder, lists, vocabulary, self.limit, self.on_event)
            seeds = replace(seeds, labels=seeds.labels or folder_labels(list(seeds.names)))
            return self._out_of(seeds, len(lists), folder_labels(list(lists)))
        suffixes = {path.suffix.lower() for path in files.values()}
        if suffixes & images.SUFFIXES:
            return self._images({n: p for n, p in files.items() if p.suffix.lower() not in _NOTES}, str(folder))
        if ".npy" in suffixes and len(files) > 1:
            return self._array_files({n: p for n, p in files.items() if p.suffix.lower() == ".npy"}, folder)
        if len(files) == 1 and suffixes & {".npy", ".npz", ".csv", ".tsv"}:
            return self._path(*files.values())
        hint = " For Drebin's feature lists, set `input: {vocabulary: FILE}` in the config." if files else ""
        raise SeedError(f"{folder} holds no image or array to use as a seed.", _KINDS + hint)

    def _images(self, files: dict[str, Path], source: str) -> Seeds:
        form, pixels, names, skipped = images.read_images(
            files, self.settings, self.requirements, self.limit, self.on_event
        )
        if not names:
            raise SeedError(f"{source} has no readable seed: {some(skipped, 3)}.", _KINDS)
        extras = arrays.other_inputs({}, self.requirements.input_names[1:], len(names), source)
        seeds = Seeds(form, pixels, names, folder_labels(names), extras, source, skipped)
        return self._out_of(seeds, len(files), folder_labels(list(files)))

    def _out_of(self, seeds: Seeds, count: int, labels: Sequence[str] | None) -> Seeds:
        """Notes how much the source holds, where the limit took only a part."""
        if self.limit is None or count <= len(seeds) + len(seeds.skipped):
            return replace(seeds, available=count) if self.limit else seeds
        return replace(seeds, available=count, available_labels=len(set(labels or ()) - {""}) or None)

    def _array_files(self, files: dict[str, Path], folder: Path) -> Seeds:
        names = list(files)[: self.limit]
        loaded = [arrays.with_batch_axis(arrays.load_arrays(files[n])["x"], n, self.requirements) for n in names]
        for name, array in zip(names, loaded, strict=True):
            if array.shape != (1, *loaded[0].shape[1:]):
                problem = f"{folder / name} is not one seed of the shape {loaded[0].shape[1:]}."
                raise SeedError(problem, "Save one seed a file, all of one shape, or pass one file of all.")
        seeds = self._arrays({"x": np.concatenate(loaded)}, str(folder))
        seeds = replace(seeds, names=names, labels=folder_labels(names))
        return self._out_of(seeds, len(files), folder_labels(list(files)))

    def _arrays(self, given: Mapping[str, Array], source: str) -> Seeds:
        key, label_key = arrays.pick_arrays(given, source, self.settings, self.requirements, self.training)
        if len(given) > 1:
            labelled = f", with the labels in {label_key!r}" if label_key else ""
            self.on_event(Note(f"{source}: the array {key!r} is read{labelled}."))
        whole = arrays.with_batch_axis(given[key], source, self.requirements)
        form, values = arrays.stored_form(whole[: self.limit], source, self.settings, self.requirements, self.on_event)
        others = arrays.other_inputs(given, self.requirements.input_names[1:], len(whole), source)
        if others:
            searched = self.requirements.input_names[0]
            form = replace(form, saved_as={**form.saved_as, "format": "npz", "key": searched})
        labels = arrays.label_texts(given[label_key], len(whole), source) if label_key else None
        extras = {name: array[: self.limit] for name, array in others.items()}
        names = [f"{key}[{index}]" for index in range(len(values))]
        seeds = Seeds(form, values, names, labels and labels[: self.limit], extras, source)
        return self._out_of(seeds, len(whole), labels)

    def _check_range(self, seeds: Seeds) -> None:
        if self.settings.range and seeds.form.kind != "table":
            least, most = float(seeds.values.min()), float(seeds.values.max())
            if least < seeds.form.low or most > seeds.form.high:
                problem = f"{seeds.source} holds values from {least:g} to {most:g}, outside `input.range`."
                raise SeedError(problem, "Give the range in stored units, such as [0, 255] for image files.")


def _is_svmlight(text: str) -> bool:
    lines = [line for line in text[:100_000].splitlines() if line.strip() and not line.startswith("#")]
    try:
        return any(sparse.parse_svmlight(line)[1] for line in lines[:3])
    except ValueError:
        return False
