"""Whether two configs, as JSON, ask for the same search."""

from pathlib import PurePath
from typing import Any

_FREE = ("gates", "search.max_time", "search.batch_size", "search.depth_first")
"""These may differ between the parts of one run."""
_USUAL_MARGINS = {"oracle.classification.min_margin": 0.001, "oracle.multilabel.min_margin": 0.01}
"""A stored run may spell these out where its config left them open."""


def without_folders(value: Any) -> Any:
    """Gives settings with only the names of their files, since CI checks a project out in a new place each time."""
    if isinstance(value, dict):
        files = ("mask", "vocabulary", "profile")
        return {
            k: PurePath(x).name if k in files and isinstance(x, str) else without_folders(x) for k, x in value.items()
        }
    return [without_folders(item) for item in value] if isinstance(value, list | tuple) else value


def first_difference(old: Any, new: Any, key_path: str = "") -> str | None:
    """Gives the first key at which two configs differ, such as `search.steps`, or None if they ask the same."""
    if key_path in _FREE or (new is None and old == _USUAL_MARGINS.get(key_path)):
        return None
    if not (isinstance(old, dict) and isinstance(new, dict)):
        key = key_path.rpartition(".")[2]
        return None if without_folders({key: old}) == without_folders({key: new}) else key_path or "version"
    differences = (first_difference(old.get(key), new.get(key), f"{key_path}.{key}".lstrip(".")) for key in old | new)
    return next(filter(None, differences), None)
