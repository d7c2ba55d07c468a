"""Reads sound files through soundfile, and brings them to the models' rate and length."""

import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dxonnx import limits
from dxonnx.errors import ConfigError, SeedError
from dxonnx.events import Caution, Note, Progress
from dxonnx.inputs.base import Folder, ReadOptions
from dxonnx.inputs.folders import by_seed_name, folder_labels
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.sizes import gathered
from dxonnx.inputs.sounds.clips import LEVELS, on_levels, padded
from dxonnx.lfs import refuse_pointer
from dxonnx.text import counted, reason, some

_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")
_LONGEST_SECONDS = 30
"""Every seed takes the memory of the longest, so a longer recording becomes several."""
_LOUDEST = 2
"""Float files peak a little above 1. One that goes past this is on another scale, which clipping would destroy."""


def read_sounds(source: Any, options: ReadOptions) -> Seeds | None:
    """Reads a sound file, a list of them, or those in a folder. A model that takes images gets the folder's images."""
    if isinstance(source, Folder):
        files = {} if options.requirements.channels else source.files
    else:
        listed = source if isinstance(source, list | tuple) else [source]
        files = {str(each): Path(each) for each in listed if isinstance(each, str | Path)}
    files = {name: path for name, path in files.items() if path.suffix.lower() in _SUFFIXES}
    if not files:
        return None
    if isinstance(source, Folder):
        return _seeds(files, folder_labels(list(files)), str(source.path), options)
    if isinstance(source, Path):
        return _seeds({source.name: source}, None, str(source), options)
    files, folder = by_seed_name(list(files.values()))
    return _seeds(files, None, str(folder), options)


def _seeds(files: Mapping[str, Path], labels: list[str] | None, source: str, options: ReadOptions) -> Seeds:
    listed = list(files)
    label_of = dict(zip(listed, labels or (), strict=False))
    taken = [listed[index] for index in sorted(options.file_order(listed)[: options.limit])]
    recordings, skipped = _decoded({name: files[name] for name in taken}, options)
    if not recordings:
        raise SeedError(f"{source} holds no sound that can be read: {some(skipped)}.", "Save it as WAV or FLAC.")
    rate = _rate([own_rate for _, own_rate in recordings.values()], options)
    framing = _framing(options)
    fixed = None if framing else _fixed_length(options)
    longest = fixed or max(round((options.settings.seconds or _LONGEST_SECONDS) * rate), 1)
    clips: dict[str, Array] = {}
    for name, (samples, own_rate) in recordings.items():
        clips |= _pieces(name, on_levels(_resampled(samples, own_rate, rate)), longest, rate)
    if cut := [name for name in recordings if name not in clips]:
        options.on_event(Note(f"Recordings of over {longest / rate:g} s are cut into several seeds: {some(cut)}."))
    names = list(clips)[: options.limit]
    length = fixed or max(len(clips[name]) for name in names)
    if len(names) * length * np.float32().itemsize > limits.ARRAY_BYTES:
        raise SeedError(f"{source} holds too much sound at once.", "Pass --limit, or set `input: {seconds: 5}`.")
    saved_as = {"format": "wav", "rate": rate, **framing}
    form = InputSpec("sound", (length,), "float32", -1, 1 - 1 / LEVELS, 1 / LEVELS, saved_as=saved_as)
    kept = [clips[name] for name in names]
    if framing:
        values = padded(kept, length)
    elif options.requirements.size_multiple:
        form, values = gathered(form, kept)
    else:
        values = np.nan_to_num(padded(kept, length))
    # A recording's label need not hold for each of its pieces.
    kept_labels = [label_of.get(name, "") for name in names]
    seeds = Seeds(
        form,
        values,
        names,
        kept_labels if any(kept_labels) else None,
        source=source,
        skipped=skipped,
        inferred={"rate": rate},
    )
    return options.out_of(seeds, len(files) - len(recordings) + len(clips))


def _decoded(files: Mapping[str, Path], options: ReadOptions) -> tuple[dict[str, tuple[Array, int]], list[str]]:
    """Gives each readable file's samples, with its channels averaged, and their rate. Then come the others' faults."""
    try:
        import soundfile
    except (ImportError, OSError) as error:
        problem = f"Sound files need the soundfile library, which can't be imported: {reason(error)}."
        raise SeedError(problem, "Install it with `pip install 'dxonnx[sound]'`.") from error
    recordings = {}
    skipped = []
    for done, (name, path) in enumerate(files.items(), start=1):
        refuse_pointer(path, SeedError)
        try:
            with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
                if file.frames * file.channels * np.float32().itemsize > limits.ARRAY_BYTES:
                    raise ValueError("it is too long to hold")
                samples = file.read(dtype="float32", always_2d=True).mean(axis=1)
                if not (samples.size and np.abs(samples).max() <= _LOUDEST):
                    raise ValueError("it holds no samples from -1 to 1")
                recordings[name] = samples, file.samplerate
        except (soundfile.SoundFileError, OSError, ValueError) as error:
            skipped.append(f"{name} ({getattr(error, 'error_string', reason(error)).rstrip('.')})")
        options.on_event(Progress("reading", done, len(files)))
    return recordings, skipped


def _rate(own_rates: list[int], options: ReadOptions) -> int:
    """Gives the rate that the config or the models' inputs state, and else the commonest of the files'."""
    stated = {options.settings.rate, *options.requirements.sample_rates} - {None}
    if len(stated) > 1:
        problem = f"The config gives several sample rates: {some(sorted(map(str, stated)))}."
        raise ConfigError(problem, "All models hear the same samples, so give one.")
    rate = next(iter(stated), None) or Counter(own_rates).most_common(1)[0][0]
    if not stated:
        advice = "If they were trained at another rate, set it, as in `input: {rate: 16000}`."
        options.on_event(Caution(f"The models are fed at the files' own {rate:,} Hz. {advice}"))
    if others := sum(own != rate for own in own_rates):
        options.on_event(Note(f"Resampled {counted(others, 'file')} to {rate:,} Hz."))
    return rate


def _fixed_length(options: ReadOptions) -> int | None:
    shape = options.requirements.shape
    return math.prod(size or 1 for size in shape) if shape and None not in shape else None


def _framing(options: ReadOptions) -> dict[str, int]:
    """Gives the frame in which the models are fed. Those with a state need one, which may be their input's length."""
    if options.framing or not options.requirements.has_state:
        return options.framing
    context = options.settings.context or 0
    if (length := _fixed_length(options) or 0) <= context:
        problem = f"{options.requirements.asked_by} has a state, so it takes a clip frame by frame."
        raise ConfigError(problem, "Give a frame's length in samples, as in `input: {frame: 512}`.")
    return {"frame": length - context, "context": context}


def _resampled(samples: Array, rate: int, new_rate: int) -> Array:
    if rate == new_rate:
        return samples
    from scipy.signal import resample_poly

    return np.asarray(resample_poly(samples, new_rate, rate))


def _pieces(name: str, samples: Array, longest: int, rate: int) -> dict[str, Array]:
    """Cuts a recording into named pieces. The last ends where the recording does, so that it is no stub."""
    if len(samples) <= longest:
        return {name: samples}
    starts = [min(start, len(samples) - longest) for start in range(0, len(samples), longest)]
    return {f"{name} from {start / rate:.9g} s": samples[start : start + longest] for start in starts}
