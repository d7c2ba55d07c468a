"""Keeps what a run needs to judge its findings again: the tokenizers, and the seeds that are neighbours."""

import io
import zipfile
from dataclasses import replace

import numpy as np

from dxonnx.errors import RunError
from dxonnx.inputs import saving
from dxonnx.inputs.seeds import Seeds, compact
from dxonnx.inputs.sizes import stacked
from dxonnx.model_files.file import ModelFile
from dxonnx.model_files.tokenizers import find_tokenizer
from dxonnx.models.model_set import ModelSet
from dxonnx.runs.run import RunData
from dxonnx.runs.storage import RunStorage, damaged
from dxonnx.text import reason

_NEIGHBOURS = "state/neighbours.zip"


def _tokenizer_name(index: int) -> str:
    return f"state/tokenizer-{index}.json"


def kept_names(models: int) -> list[str]:
    """Names all the kept files that a run of so many models may have."""
    return [_NEIGHBOURS, *map(_tokenizer_name, range(models))]


def keep_for_replay(storage: RunStorage, model_set: ModelSet, seeds: Seeds, resumed: bool) -> None:
    """Writes the tokenizers and the neighbours into a run. A resumed run has to have the same tokenizers."""
    for index, model in enumerate(model_set.models):
        if model.file.tokenizer is None:
            continue
        name = _tokenizer_name(index)
        data = model.file.tokenizer.encode()
        if resumed and storage.has(name) and storage.read(name) != data:
            remedy = "Pass the one that the run was started with, or start anew with --overwrite."
            raise RunError(f"{storage.folder} can't be resumed: the tokenizer of {model.name} has changed.", remedy)
        storage.replace(name, data)
    if model_set.task.keeps_seeds:
        rows = model_set.sample_rows
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for row, value in zip(rows.tolist(), seeds.take(rows), strict=True):
                data = saving.encode(value, seeds.form, seeds.extras_of(row))
                archive.writestr(f"{row:06d}{saving.suffix(seeds.form)}", data)
        storage.replace(_NEIGHBOURS, buffer.getvalue())


def with_kept_tokenizer(run: RunData, index: int, file: ModelFile) -> ModelFile | None:
    """Gives a file the run's tokenizer. Gives None if there is none, or a new model has its own beside it."""
    old = run.info.models[index]
    if not old.preprocessing.get("tokenizer") or (file.sha256 != old.sha256 and find_tokenizer(file, None)):
        return None
    return replace(file, tokenizer=run.storage.read(_tokenizer_name(index)).decode(errors="replace"))


def kept_seeds(run: RunData) -> Seeds | None:
    """Gives the seeds that the run's task places inputs among, if it does."""
    if not run.task.keeps_seeds:
        return None
    where = run.storage.describe(_NEIGHBOURS)
    try:
        with zipfile.ZipFile(io.BytesIO(run.storage.read(_NEIGHBOURS))) as archive:
            names = archive.namelist()
            if not names or any(each.compress_type != zipfile.ZIP_STORED for each in archive.infolist()):
                raise zipfile.BadZipFile("it is not as a run writes it")
            values, extras = zip(*(saving.decode(archive.read(name), run.form, where) for name in names), strict=True)
    except zipfile.BadZipFile as error:
        raise damaged(where, reason(error)) from error
    joined = {name: np.stack([own[name] for own in extras]) for name in extras[0]}
    return Seeds(run.form, compact(stacked(values), run.form), names, extras=joined, source=where)
