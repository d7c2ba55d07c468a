"""Reads seeds, by offering them to each input type in turn. NumPy's files are opened first, since they hold any."""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Caution, Event, Note, Progress, ignore
from dxonnx.inputs import numpy_files, tensor_files
from dxonnx.inputs.arrays import ArrayType
from dxonnx.inputs.base import WHAT_TO_PASS, Folder, ReadOptions
from dxonnx.inputs.folders import files_in, folder_labels, seed_name, suffix_of
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.other_inputs import lacking, other_inputs
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.sizes import gathered
from dxonnx.inputs.spool import SpooledRows
from dxonnx.inputs.types import INPUT_TYPES, input_type
from dxonnx.lfs import refuse_pointer
from dxonnx.memory import memory_errors_as
from dxonnx.text import counted, reason, some

SeedSource = Any
"""A path, a list of image paths or texts, an array, a mapping of arrays, a sparse matrix or a data frame."""

_NEVER_SEEDS = (".pkl", ".pickle", ".pt", ".zip", ".onnx")
_WHAT_PREPROCESS_GIVES = "It takes a file's `Path`, and returns an array, or a dict of arrays by the inputs' names."


@dataclass(frozen=True)
class SeedReader(ReadOptions):
    """Reads seeds from any source, through the first input type that takes it."""

    training: bool = False
    """Take `x_train` from an archive that also has `x_test`."""
    load_function: Callable[[str], Callable[..., Any]] | None = None
    """Imports the function that `input.preprocess` names. It is the caller's to say whether code may run."""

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
            seeds = self._read(source) if labels is None else self._read_labelled(source, np.atleast_1d(labels))
        if seeds.skipped:
            count = counted(len(seeds.skipped), "seed")
            self.on_event(Caution(f"Skipped {count} that can't be read: {some(seeds.skipped, 10)}."))
        if self.framing and "context" not in seeds.form.saved_as:
            problem = f"`input.frame` cuts sounds and arrays into frames, and {seeds.source} holds {seeds.form.kind}s."
            raise ConfigError(problem, "Leave it out, or save the series as a .npy of `(seeds, time, ...)`.")
        self._check_range(seeds)
        self._check_other_inputs(seeds)
        return seeds

    def _read_labelled(self, source: SeedSource, labels: Array) -> Seeds:
        """Reads seeds whose labels were passed beside them, and so decide what a limit takes."""
        rows = self.chosen(len(labels), numpy_files.label_texts(labels, len(labels), "The data"))
        seeds = replace(self, rows=rows or None)._read(source)
        if seeds.skipped:
            raise SeedError(f"The labels can't be matched to the seeds: {some(seeds.skipped)}.", "Drop those.")
        if seeds.available not in (None, len(labels)):
            problem = f"{seeds.source} has {seeds.available:,} seeds but {len(labels):,} labels."
            raise SeedError(problem, "Give one label a seed.")
        seeds = replace(seeds, labels=numpy_files.label_texts(labels[rows], len(seeds), seeds.source))
        return self.out_of(seeds, len(labels))

    def _check_other_inputs(self, seeds: Seeds) -> None:
        """Checks that each other input comes with the seeds, shares their columns, or is a state or a mask."""
        if input_type(seeds.form).tokenized:
            return
        requirements = self.requirements
        if math.prod(seeds.form.shape) == requirements.count_with_states:
            return
        absent = {name: own for name, own in requirements.other_inputs.items() if name not in seeds.extras}
        needed = [name for name, own in absent.items() if not (own.is_state or own.is_pixel_mask)]
        if needed and not self._fills_all_inputs(seeds.form.shape):
            raise lacking(needed[0], seeds.source)
        states = [repr(name) for name, own in absent.items() if own.is_state]
        if states and "context" not in seeds.form.saved_as:
            advice = "To try later steps, pass a .npz with an array for each input."
            self.on_event(Note(f"The seeds lack the state {some(states)}, which starts at zero. {advice}"))

    def _fills_all_inputs(self, shape: tuple[int, ...]) -> bool:
        """Tells whether it is a row whose columns the inputs can share."""
        needs = self.requirements
        counts = (needs.feature_count, needs.count_with_states, len(needs.feature_names))
        return len(shape) == 1 and shape[0] in counts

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
            if self.requirements.size_multiple and all(isinstance(each, np.ndarray) for each in source):
                rows = self.chosen(len(source))
                return self.out_of(
                    self._of_own_sizes({f"x[{row}]": source[row] for row in rows}, "the arrays"), len(source)
                )
            raise SeedError("The seeds are not all of one shape.", "Pass one array of all.") from error
        return self._arrays({"x": array}, "the array")

    def _offer(self, source: SeedSource) -> Seeds | None:
        """Gives the seeds as the first input type that takes them reads them."""
        readings = (each.read(source, self) for each in INPUT_TYPES.values())
        return next((seeds for seeds in readings if seeds is not None), None)

    def _path(self, path: Path) -> Seeds:
        if self.settings.preprocess and self.load_function and path.exists():
            return self._preprocessed(path, self.load_function(self.settings.preprocess))
        if path.is_dir():
            return self._folder(path)
        if not path.exists():
            raise SeedError(f"{path} doesn't exist.", WHAT_TO_PASS)
        refuse_pointer(path, SeedError)
        suffix = suffix_of(path)
        if suffix in (".npy", ".npz"):
            return self._arrays(numpy_files.load_arrays(path), str(path))
        if suffix == ".pb":
            return self._data_sets({path.name: {0: path}}, str(path))
        seeds = None if suffix in _NEVER_SEEDS else self._offer(path)
        if seeds is None:
            raise SeedError(f"{path}: {suffix} files are not read as seeds.", WHAT_TO_PASS)
        return seeds

    def _folder(self, folder: Path) -> Seeds:
        files = {seed_name(path, folder): path for path in files_in(folder)}
        if sets := tensor_files.data_sets(files):
            return self._data_sets(sets, str(folder))
        if (seeds := self._offer(Folder(folder, files))) is not None:
            return seeds
        suffixes = {path.suffix.lower() for path in files.values()}
        if ".npy" in suffixes and len(files) > 1:
            return self._array_files({n: p for n, p in files.items() if p.suffix.lower() == ".npy"}, folder)
        if len(files) == 1 and suffixes & {".npy", ".npz", ".csv", ".tsv", ".xlsx", ".jsonl", ".pb"}:
            return self._path(*files.values())
        hint = " For lists of features, set `input: {vocabulary: FILE}` in the config." if files else ""
        raise SeedError(f"{folder} holds no image or array to use as a seed.", WHAT_TO_PASS + hint)

    def _array_files(self, files: dict[str, Path], folder: Path) -> Seeds:
        listed = list(files)
        names = [listed[index] for index in sorted(self.file_order(listed)[: self.limit])]
        loaded = [
            numpy_files.with_batch_axis(numpy_files.load_arrays(files[n])["x"], n, self.requirements) for n in names
        ]
        if self.requirements.size_multiple and len({array.shape for array in loaded}) > 1:
            seeds = self._of_own_sizes(dict(zip(names, loaded, strict=True)), str(folder))
            return self.out_of(replace(seeds, labels=folder_labels(names)), len(files))
        for name, array in zip(names, loaded, strict=True):
            if array.shape != (1, *loaded[0].shape[1:]):
                problem = f"{folder / name} is not one seed of the shape {loaded[0].shape[1:]}."
                raise SeedError(problem, "Save one seed a file, all of one shape, or pass one file of all.")
        seeds = self._arrays({"x": np.concatenate(loaded)}, str(folder))
        seeds = replace(seeds, names=names, labels=folder_labels(names))
        return self.out_of(seeds, len(files))

    def _of_own_sizes(self, arrays: Mapping[str, Array], source: str) -> Seeds:
        """Reads arrays that each hold one seed, and differ in size."""
        types = [each for each in INPUT_TYPES.values() if each.has_free_size]
        quiet = replace(self, on_event=ignore)
        forms: list[InputSpec] = []
        values = []
        for name, array in arrays.items():
            batch = numpy_files.with_batch_axis(array, name, self.requirements)
            form, own = next(filter(None, (each.from_array(batch, f"{source}: {name}", quiet) for each in types)))
            forms.append(form)
            values.append(own[0])
            kinds = [(x.kind, x.dtype, len(x.saved_as["shape"]), x.saved_as.get("layout")) for x in (forms[0], form)]
            if len(own) > 1 or kinds[0] != kinds[1]:
                problem = f"{source}: {name} is not one seed of the first one's type and axes."
                raise SeedError(problem, "Save one seed an array. Only the lengths of their axes may differ.")
        low, high = min(form.low for form in forms), max(form.high for form in forms)
        widest = replace(forms[0], low=low, high=high, quantum=min(form.quantum for form in forms))
        return Seeds(*gathered(widest, values), list(arrays), source=source)

    def _data_sets(self, sets: Mapping[str, Mapping[int, Path]], source: str) -> Seeds:
        """Reads ONNX's test inputs."""
        tensors = {name: tensor_files.read_data_set(paths, self.requirements) for name, paths in sets.items()}
        return self._model_tensors(tensors, source)

    def _preprocessed(self, path: Path, function: Callable[[Path], Any]) -> Seeds:
        """Reads a file, or every file of a folder, through the user's function. One that it raises on is skipped."""
        files = {seed_name(each, path): each for each in files_in(path)} if path.is_dir() else {path.name: path}
        listed = list(files)
        key = (*self.requirements.input_names, "x")[0]
        tensors = {}
        skipped = []
        for name in (listed[index] for index in sorted(self.file_order(listed)[: self.limit])):
            refuse_pointer(files[name], SeedError)
            try:
                # Stdout is for the result alone.
                with contextlib.redirect_stdout(sys.stderr):
                    given = function(files[name])
                named = given if isinstance(given, Mapping) else {key: given}
                if len(named) == 1:
                    named = {key: next(iter(named.values()))}
                tensors[name] = {own: np.array(values) for own, values in named.items()}
            except Exception as error:
                skipped.append(f"{name} ({type(error).__name__}: {reason(error)})")
        if not tensors:
            cause = f": {some(skipped)}" if skipped else ""
            raise SeedError(f"{self.settings.preprocess} read no seed from {path}{cause}.", _WHAT_PREPROCESS_GIVES)
        seeds = self._model_tensors(tensors, str(path))
        seeds = replace(seeds, labels=folder_labels(seeds.names), skipped=skipped)
        return self.out_of(seeds, len(files)) if len(files) > 1 else seeds

    def _model_tensors(self, sets: Mapping[str, Mapping[str, Array]], source: str) -> Seeds:
        """Joins named sets of tensors. They are what the model takes, so nothing scales or resizes them."""
        key = (*self.requirements.input_names, "x")[0]
        as_they_are = replace(self, requirements=replace(self.requirements, shaping=None))
        batches: list[dict[str, Array]] = []
        names: list[str] = []
        for name, arrays in sets.items():
            if key not in arrays:
                raise SeedError(f"{source}: {name} has no tensor for the input {key!r}.", "Give one for each input.")
            batch = numpy_files.with_batch_axis(arrays[key], name, self.requirements)
            batches.append({key: batch, **other_inputs(arrays, self.requirements, len(batch), name)})
            self._check_shapes(batches[0], batches[-1], f"{source}: {name}")
            names += [name] if len(batch) == 1 else [f"{name}[{row}]" for row in range(len(batch))]
        if len({each[key].shape[1:] for each in batches}) > 1:
            rows = [(each, slice(row, row + 1)) for each in batches for row in range(len(each[key]))]
            chosen = {names[index]: rows[index] for index in self.chosen(len(names))}
            seeds = as_they_are._of_own_sizes({name: each[key][row] for name, (each, row) in chosen.items()}, source)
            others = [name for name in batches[0] if name != key]
            extras = {name: np.concatenate([each[name][row] for each, row in chosen.values()]) for name in others}
            return _marked_preprocessed(replace(seeds, form=self._form_with(extras, seeds.form), extras=extras))
        joined = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
        for name, own in self.requirements.other_inputs.items():
            if name in joined and own.batch_axis:
                joined[name] = np.moveaxis(joined[name], 0, own.batch_axis)
        seeds = _marked_preprocessed(as_they_are._arrays(joined, source))
        return replace(seeds, names=[names[index] for index in self.chosen(len(names))])

    def _check_shapes(self, first: Mapping[str, Array], other: Mapping[str, Array], place: str) -> None:
        """Checks that two sets of tensors are of one shape. The searched one comes first, and may have a free size."""
        shapes = [{name: x.shape[1:] for name, x in each.items()} for each in (first, other)]
        free = list(first)[:1] if self.requirements.size_multiple else []
        names = (name for name in (*first, *other) if name not in free)
        for name in (name for name in names if shapes[0].get(name) != shapes[1].get(name)):
            problem = (
                f"{place} has {name!r} of the shape {shapes[1].get(name)}, and the first has {shapes[0].get(name)}."
            )
            raise SeedError(problem, "Bring them to one shape, or pass one data set at a time.")

    def _form_with(self, others: Mapping[str, Array], form: InputSpec) -> InputSpec:
        """Gives the form whose files also hold the models' other inputs, if there are any."""
        if not others:
            return form
        return replace(form, saved_as={**form.saved_as, "format": "npz", "key": self.requirements.input_names[0]})

    def _arrays(self, given: Mapping[str, Array], source: str) -> Seeds:
        key, label_key = numpy_files.pick_arrays(given, source, self.settings, self.requirements, self.training)
        if len(given) > 1:
            labelled = f", with the labels in {label_key!r}" if label_key else ""
            self.on_event(Note(f"{source}: the array {key!r} is read{labelled}."))
        is_one_stream = self.framing and given[key].ndim == 1
        whole = numpy_files.with_batch_axis(
            given[key][None] if is_one_stream else given[key], source, self.requirements
        )
        labels = numpy_files.label_texts(given[label_key], len(whole), source) if label_key else None
        rows = self.chosen(len(whole), labels)
        # A slice leaves a mapped file on the disk.
        taken = slice(len(rows)) if rows[-1] < len(rows) else rows
        array = whole[taken]
        types = [ArrayType] if self.framing else INPUT_TYPES.values()
        readings = (each.from_array(array, source, self) for each in types)
        form, values = next(filter(None, readings))
        shared_out = self._fills_all_inputs(form.shape) and not set(self.requirements.input_names[1:]) & set(given)
        others = (
            {}
            if shared_out or input_type(form).tokenized
            else other_inputs(given, self.requirements, len(whole), source)
        )
        form = self._form_with(others, form)
        extras = {name: tensor[taken] for name, tensor in others.items()}
        names = [f"{key}[{row}]" for row in rows]
        seeds = Seeds(form, values, names, labels and [labels[row] for row in rows], extras, source)
        return self.out_of(seeds, len(whole))

    def _check_range(self, seeds: Seeds) -> None:
        if self.settings.range and input_type(seeds.form).shares_one_scale:
            parts = seeds.values if seeds.form.ragged or isinstance(seeds.values, SpooledRows) else [seeds.values]
            least = min(float(part.min()) for part in parts)
            most = max(float(part.max()) for part in parts)
            if least < seeds.form.low or most > seeds.form.high:
                problem = f"{seeds.source} holds values from {least:g} to {most:g}, outside `input.range`."
                raise SeedError(problem, "Give the range in stored units, such as [0, 255] for image files.")


def _marked_preprocessed(seeds: Seeds) -> Seeds:
    return replace(seeds, form=replace(seeds.form, saved_as={**seeds.form.saved_as, "preprocessed": True}))


def reader_of_form(reader: SeedReader, form: InputSpec) -> SeedReader:
    """Gives a reader whose inputs come out in `form`."""
    return replace(reader, requirements=input_type(form).requirements_for_more(reader.requirements))


def read_in_parts(reader: SeedReader, path: Path, form: InputSpec) -> Iterator[tuple[Seeds, Callable[[float], float]]]:
    """Yields a large set of inputs in parts, each with a map from its progress to the whole's."""
    parts = input_type(form).parts_of(path)

    def quietly(event: Event) -> None:
        if not isinstance(event, Progress):
            reader.on_event(event)

    for index, part in enumerate(parts):
        data = replace(reader_of_form(reader, form), on_event=quietly).read(part)
        yield conform(data, form), lambda share, index=index: (index + share) / len(parts)  # type: ignore[misc]


def conform(data: Seeds, form: InputSpec) -> Seeds:
    """Gives the same inputs in `form`'s scale, order of columns and numbering of categories."""
    return input_type(form).conform(data)
