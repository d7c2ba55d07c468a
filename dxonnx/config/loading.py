"""Reads a config, and lays flags over it."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dxonnx import limits
from dxonnx.config.kinds import CHAIN, JOIN, SPECS
from dxonnx.config.messages import Origin
from dxonnx.config.settings import Config
from dxonnx.config.yaml_text import Document, KeyPath
from dxonnx.errors import ConfigError
from dxonnx.events import Listener, ignore
from dxonnx.text import TextDecoder, suggest

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None
Entry = dict[str, Any]

_BUILTIN = Path(__file__).parent / "builtin"
IMAGENET_LABELS = _BUILTIN / "imagenet.txt"
"""What `labels: imagenet` stands for: the 1,000 classes of ILSVRC 2012, as torchvision (BSD-3-Clause) names them."""


def load_config(source: ConfigSource, on_event: Listener | None = None) -> Config:
    """Reads a YAML file, or a mapping of the same shape. Paths in a file are relative to that file."""
    if source is None or isinstance(source, Mapping):
        return _parse(dict(source or {}), Origin("the config"), Path.cwd())
    if isinstance(source, Config):
        return load_config(source.model_dump(exclude_none=True))
    path = Path(source)
    document = Document(TextDecoder(ConfigError, on_event or ignore).text(path, limits.YAML_BYTES), str(path))
    return _parse(document.data, Origin(str(path), document), path.resolve().parent)


def builtin_names() -> list[str]:
    """Lists the names that stand for a constraint with its defaults, or for a built-in set of them."""
    return sorted({path.stem for path in _BUILTIN.glob("*.yaml")} | set(SPECS))


def named_constraints(names: Iterable[str | Mapping[str, Any]], config: Config) -> tuple[Entry, ...]:
    """Gives what `--constraint` selects: the config's own entries of each kind, else the built-in of that name."""
    entries: list[Entry] = []
    for name in names:
        if links := _joined(name):
            entries.append({CHAIN: list(named_constraints(links, config))})
            continue
        own = [entry for entry in config.constraints if isinstance(name, str) and name in entry]
        entries += own or _entries(name, Origin("--constraint"), (), Path.cwd())
    return tuple(entries)


def _joined(item: Any) -> list[str]:
    """Splits `fog+jpeg` into its names, and gives none for any other item."""
    joined = isinstance(item, str) and JOIN in item and item not in SPECS
    return [name.strip() for name in item.split(JOIN)] if joined else []


def override(config: Config, section: str, **values: Any) -> Config:
    """Gives the config with some of a section's settings replaced. None leaves a setting as it is."""
    current = getattr(config, section)
    merged = current.model_dump() | {key: value for key, value in values.items() if value is not None}
    return config.model_copy(update={section: Origin("the options").validate(type(current), merged)})


def _parse(data: Any, origin: Origin, folder: Path) -> Config:
    """Checks a config's data, expands its constraints, and resolves its paths against `folder`."""
    if not isinstance(data, dict):
        return origin.validate(Config, data)
    if str(data.get("version", 1)) != "1":
        problem = f"version {data['version']} is not one that this release reads"
        raise origin.error(("version",), problem, "Write `version: 1`, or upgrade dxonnx.")
    data = {key: value for key, value in data.items() if value is not None or key not in Config.model_fields}
    if isinstance(data.get("oracle"), dict):
        data["oracle"] = {key: value or {} for key, value in data["oracle"].items()}
    listed = data.pop("constraints", ())
    config = origin.validate(Config, data)
    assigned = config.task or any(settings.outputs for settings in config.models.values())
    if len(config.oracle.named) > 1 and not assigned:
        problem = "it names both {} and {}".format(*config.oracle.named)
        raise origin.error(("oracle",), problem, "Keep one, or give each of the models' `outputs` its `task`.")
    if config.input.range and config.input.range[0] >= config.input.range[1]:
        raise origin.error(("input", "range"), "the range is empty", "Give the lowest value first.")
    if not isinstance(listed, list | tuple):
        raise origin.error(("constraints",), "expected a list", "Start each constraint with a dash.")
    entries = [e for i, item in enumerate(listed) for e in _entries(item, origin, ("constraints", i), folder)]
    return _with_absolute_paths(config, folder).model_copy(update={"constraints": tuple(entries)})


def _entries(item: Any, origin: Origin, key_path: KeyPath, folder: Path) -> list[Entry]:
    """Checks one item of `constraints`, and gives the entries that it stands for."""
    if names := _joined(item):
        item = {CHAIN: names}
    if isinstance(item, str):
        if item not in builtin_names():
            known = f"{suggest(item, builtin_names())} The built-in ones: {', '.join(builtin_names())}."
            raise origin.error(key_path, f"no constraint is named {item!r}", known)
        if (file := _BUILTIN / f"{item}.yaml").exists():
            return list(load_config(file).constraints)
        item = {item: {}}
    if not isinstance(item, Mapping) or len(item) != 1:
        remedy = "Write `- noise: {linf: 16}`, with the settings inside the braces or indented below."
        raise origin.error(key_path, "a constraint is one kind with its settings", remedy)
    ((kind, settings),) = item.items()
    key_path = (*key_path, kind)
    if kind == CHAIN:
        if not isinstance(settings, list | tuple) or len(settings) < 2:
            raise origin.error(key_path, "a chain is a list of two or more constraints", "List them in order.")
        links = [e for i, link in enumerate(settings) for e in _entries(link, origin, (*key_path, i), folder)]
        return [{CHAIN: links}]
    if kind not in SPECS:
        kinds = [*SPECS, CHAIN]
        remedy = f"{suggest(kind, kinds)} The kinds: {', '.join(kinds)}."
        raise origin.error(key_path, f"unknown constraint {kind!r}", remedy)
    checked = origin.validate(SPECS[kind], settings, key_path).model_dump(mode="json", exclude_none=True)
    file_key = "words" if kind == "substitute" else "mask"
    if isinstance(checked.get(file_key), str):
        checked[file_key] = str(folder / checked[file_key])
    return [{kind: checked}]


def _with_absolute_paths(config: Config, folder: Path) -> Config:
    def placed(section: Any, key: str) -> Any:
        value = getattr(section, key)
        if (key, value) == ("labels", "imagenet") and not (folder / value).is_file():
            value = IMAGENET_LABELS.as_posix()
        return section.model_copy(update={key: str(folder / value)}) if isinstance(value, str) else section

    def with_outputs(settings: Any) -> Any:
        outputs = settings.outputs and {name: placed(own, "labels") for name, own in settings.outputs.items()}
        return placed(placed(settings, "labels"), "tokenizer").model_copy(update={"outputs": outputs})

    reading = placed(config.input, "preprocess") if ".py:" in (config.input.preprocess or "") else config.input
    return config.model_copy(
        update={
            "input": placed(reading, "vocabulary"),
            "models": {name: with_outputs(settings) for name, settings in config.models.items()},
            "coverage": placed(config.coverage, "profile"),
            "gates": placed(config.gates, "baseline"),
        }
    )
