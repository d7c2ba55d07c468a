"""`dxonnx.augment`: findings as a labelled data set."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from dxonnx.commands.arguments import Location
from dxonnx.commands.fuzz.run import Run, open_run
from dxonnx.commands.training.datasets import WRITERS, labelled
from dxonnx.errors import ConfigError
from dxonnx.inputs.types import input_type
from dxonnx.outputs import Claim, FolderLayout, entries_in_use, remove_if_empty, write_new
from dxonnx.reports.blocks import Block, Verdict
from dxonnx.results import RecordResult

_MARK = ".dxonnx-augment"
"""Lists the files of a folder that `augment` made. In any other folder, its files join what is there for good."""
_FINDINGS_IN_CLASS_FOLDERS = f"*/{'[0-9]' * 6}-*"


class _ClassFolders(FolderLayout):
    """The layout of a data set with a folder for each class."""

    names = (_MARK,)

    def earlier_files(self, folder: Path) -> list[Path]:
        mark = folder / _MARK
        if not mark.is_file():
            return []
        listed = set(mark.read_text("utf-8", "replace").splitlines())
        found = [path for path in folder.glob(_FINDINGS_IN_CLASS_FOLDERS) if not path.parent.is_symlink()]
        # The mark of an earlier release lists nothing, so there the names have to tell.
        return [*(path for path in found if not listed or path.relative_to(folder).as_posix() in listed), mark]

    def check_place(self, folder: Path, inputs: Sequence[Path]) -> None:
        if folder.exists() and any(map(folder.samefile, inputs)):
            raise ConfigError(f"{folder} is an input of this command.", "Choose another place to write to.")


class Augmented(RecordResult):
    """What `dxonnx augment --json` prints."""

    command = "augment"

    out: str
    format: str
    written: int
    own_labels: int
    voted_labels: int
    """These are model-labelled."""
    ties: int
    """Findings that were left out, for want of a label."""
    classes: dict[str, int]

    def blocks(self) -> list[Block]:
        return [
            Verdict(f"Wrote {self.written:,} labelled inputs to {self.out}."),
            f"{self.own_labels:,} have their seed's label, and {self.voted_labels:,} are model-labelled by vote.",
            f"{self.ties:,} are left out, because the vote is tied.",
        ]


def augment(
    run: Location | Run,
    *,
    out: Location | None = None,
    format: Literal["folders", "csv", "npz"] | None = None,
    overwrite: bool = False,
) -> Augmented:
    """Writes a run's findings with labels. The format follows `out`'s suffix, else the form of the seeds."""
    opened = open_run(run)
    native = input_type(opened.form).file_format.dataset_format
    by_name = None if out is None else {".csv": "csv", ".npz": "npz"}.get(Path(out).suffix.lower())
    kind = format or by_name or ("npz" if native == "folders" and not opened.task.class_count else native)
    if kind not in WRITERS:
        raise ConfigError(f"There is no format {kind!r}.", f"Use one of: {', '.join(WRITERS)}.")
    path = Path(out or "dxonnx-augmented")
    if kind != "folders" and (out is None or not path.suffix or path.is_dir()):
        path = path.with_suffix(f".{kind}") if out is None else path / f"findings.{kind}"
    folder, file = (path, None) if kind == "folders" else (None, path)
    with Claim(folder, _ClassFolders(), files=[file], overwrite=overwrite, inputs=[opened.folder]) as claim:
        data, ties = labelled(opened)
        files = dict(WRITERS[kind](data))
        if folder is not None:
            _replace_earlier(claim, folder, list(files))
        for name, content in files.items():
            write_new(path / name, content, overwrite)
    classes = Counter(map(data.text, range(len(data.labels)))) if opened.task.class_count else {}
    return Augmented(
        out=str(path),
        format=kind,
        written=len(data.labels),
        own_labels=sum(data.own),
        voted_labels=len(data.own) - sum(data.own),
        ties=ties,
        classes=dict(sorted(classes.items())),
    )


def _replace_earlier(claim: Claim, folder: Path, names: Sequence[str]) -> None:
    """Removes an earlier set with the class folders that it leaves empty, and lists the new set's files."""
    earlier = _ClassFolders().earlier_files(folder)
    claim.remove_earlier()
    for class_folder in {path.parent for path in earlier} - {folder}:
        remove_if_empty(class_folder)
    if earlier or not entries_in_use(folder):
        write_new(folder / _MARK, "".join(f"{name}\n" for name in names).encode(), overwrite=True)
