"""Decides which columns of a table are features, and which are its label and its id."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dxonnx.config.settings import InputSettings
from dxonnx.errors import SeedError
from dxonnx.events import Listener, Note
from dxonnx.inputs.form import InputRequirements
from dxonnx.inputs.tables.features import positions, unused_columns
from dxonnx.inputs.tables.grid import Grid
from dxonnx.text import folded, some, suggest

_LABELS = ("label", "labels", "class", "target", "y")
_IDS = ("id", "index", "filename", "file", "name", "sha256")


@dataclass(frozen=True)
class Roles:
    """Places in `names`. `features` is in the order that the models take them."""

    names: list[str]
    features: list[int]
    label: int | None
    id: int | None


def assign_roles(grid: Grid, settings: InputSettings, requirements: InputRequirements, on_event: Listener) -> Roles:
    """Finds a grid's features, label and id, by the config, the models and the columns' names."""
    asked = list(settings.columns or requirements.feature_names)
    names = _names(grid, asked, settings)

    def position(name: str, asker: str) -> int:
        if name not in indexes:
            problem = f"{grid.source} has no column {name!r}, which {asker} names.{suggest(name, names)}"
            raise SeedError(problem, f"Its columns: {some(names, 12)}.")
        return indexes[name]

    indexes = {name: index for index, name in enumerate(names)}
    label = position(settings.label, "`input.label`") if settings.label else None
    row_id = position(settings.id, "`input.id`") if settings.id else None
    aside = {label, row_id, *(position(name, "`input.ignore`") for name in settings.ignore)}
    nameless = [i for i, name in enumerate(names) if not name or name.startswith("Unnamed: ")]
    aside.update(i for i in nameless if i == 0 or grid.is_blank(i))
    rest = [index for index in range(len(names)) if index not in aside]
    if len(rest) >= (requirements.count_with_states or math.inf):
        requirements = replace(requirements, feature_count=requirements.count_with_states)
    if asked:
        features = [position(name, "`input.columns`" if settings.columns else requirements.asked_by) for name in asked]
        spare = sorted(set(rest) - set(features))
    else:
        spare = _surplus(rest, names, requirements, label is None)
        features = [index for index in rest if index not in spare]
    if label is None and (label := _first(spare, names, _LABELS)) is not None:
        on_event(Note(f"{grid.source}: column {names[label]!r} is taken as the label."))
    if row_id is None and (row_id := _id_among(spare, names)) is not None:
        on_event(Note(f"{grid.source}: column {names[row_id]!r} is taken as the id."))
    if row_id is None and 0 in nameless and not grid.is_blank(0):
        # pandas and R write their index so.
        row_id = 0
    if requirements.feature_count and len(features) != requirements.feature_count and not asked:
        raise _misfit(grid, [names[index] for index in features], requirements)
    _check_features(grid, [names[index] for index in features], bool(asked))
    if label is None and (unused := [names[index] for index in spare if index != row_id]):
        on_event(Note(unused_columns(unused)))
    return Roles(names, features, label, row_id)


def text_roles(grid: Grid, columns: Sequence[str], settings: InputSettings, on_event: Listener) -> Roles:
    """Gives the roles in a table whose features are the texts in `columns`."""
    names = [name.lower() for name in grid.header] if grid.header else positions(len(grid.columns))
    for column in (column for column in columns if column.lower() not in names):
        problem = f"{grid.source} has no column {column!r}, which `input.text` names.{suggest(column, names)}"
        raise SeedError(problem, f"Its columns: {some(grid.header or names, 12)}.")
    named = grid if grid.header else replace(grid, header=names)
    return assign_roles(named, settings.model_copy(update={"columns": tuple(columns)}), InputRequirements(), on_event)


def _check_features(grid: Grid, features: list[str], named: bool) -> None:
    if twice := [name for name, count in Counter(features).items() if count > 1 and name]:
        raise SeedError(f"{grid.source} has two columns named {twice[0]!r}.", "Rename one, so that rules can name it.")
    if not named and (unplaced := [name for name in features if name in grid.unplaced]):
        problem = f"{grid.source} is partitioned by {unplaced[0]!r}, and doesn't say where that column belongs."
        raise SeedError(problem, "List the features in the models' order under `input.columns`.")
    if not named and (odd := [name for name in features if name.lower() in ("label", "target", "id")]):
        problem = f"{grid.source} fits the models only with the column {odd[0]!r} as a feature."
        raise SeedError(problem, "Add the feature that is missing or, if it is one, list all under `input.columns`.")


def _names(grid: Grid, asked: list[str], settings: InputSettings) -> list[str]:
    width = len(grid.columns)
    if grid.header is None:
        aside = {settings.label, settings.id, *settings.ignore}
        features = [name for name in positions(width) if name not in aside]
        if not asked:
            return positions(width)
        if len(asked) != len(features):
            problem = f"{grid.source} has no header, and {len(features)} columns for {len(asked)} features."
            raise SeedError(problem, "Add a header, or set `input.label` to the label's position, from 0.")
        renamed = dict(zip(features, asked, strict=True))
        return [renamed.get(name, name) for name in positions(width)]
    # A name that the header lacks may be there in other letter case.
    wanted = {*asked, *settings.ignore, settings.label, settings.id}
    lacking = sorted(name for name in wanted - {*grid.header} if name)
    meant = {folded(name): name for name in lacking}
    names = [name if name in wanted else meant.get(folded(name), name) for name in grid.header]
    twice = [name for name, count in Counter(names).items() if count > 1 and name]
    if used := [name for name in twice if name in (*asked, settings.label, settings.id)]:
        raise SeedError(f"{grid.source} has two columns named {used[0]!r}.", "Rename one of them.")
    return names


def _first(indexes: list[int], names: list[str], usual: tuple[str, ...]) -> int | None:
    return next((index for name in usual for index in indexes if names[index].lower() == name), None)


def _id_among(indexes: list[int], names: list[str]) -> int | None:
    """Finds the id among columns that no model takes: one with a usual name, else the only one like `customer_id`."""
    usual = _first(indexes, names, _IDS)
    ending = [index for index in indexes if folded(names[index]).endswith("_id")]
    return ending[0] if usual is None and len(ending) == 1 else usual


def _surplus(indexes: list[int], names: list[str], requirements: InputRequirements, needs_label: bool) -> list[int]:
    """Gives the label and id columns, known by their names, where leaving them out makes the table fit."""
    label = _first(indexes, names, _LABELS) if needs_label else None
    found = [index for index in (label, _first(indexes, names, _IDS)) if index is not None]
    if requirements.feature_count is None:
        return found
    return found if len(indexes) - requirements.feature_count == len(found) else []


def _misfit(grid: Grid, features: list[str], requirements: InputRequirements) -> SeedError:
    count = requirements.feature_count or 0
    problem = f"{requirements.asked_by} takes {count:,} features, but {grid.source} has {len(features):,} columns."
    if len(features) < count:
        return SeedError(problem, "Check that the seeds are the ones for these models.")
    likely = next((name for name in features if name.lower() in _LABELS), features[-1])
    remedy = (
        f"If column {likely!r} is a label, set `input: {{label: {likely}}}` in the config. "
        "List other columns to leave out under `input.ignore`."
    )
    return SeedError(problem, remedy)
