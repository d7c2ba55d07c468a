"""The result of `audit`: its summary, its page, and the seeds that it keeps for `replay`."""

import io
import json
import shlex
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import PrivateAttr

from dxonnx.commands.audit.records import AuditRecord, Measurement
from dxonnx.errors import RunError
from dxonnx.inputs import saving
from dxonnx.inputs.form import Array, InputSpec
from dxonnx.inputs.seeds import Seeds, compact
from dxonnx.inputs.texts.codes import to_text
from dxonnx.inputs.types import input_type
from dxonnx.outputs import Claim, ReportLayout
from dxonnx.reports.blocks import Block, Opening, Step, Table, Verdict, listed, percent
from dxonnx.reports.page import render
from dxonnx.reports.pictures import embedded
from dxonnx.results import RecordResult
from dxonnx.runs.storage import REPORT, SUMMARY
from dxonnx.text import counted, reason

SEEDS = "seeds.zip"
_FORM = "form.json"
_SOUGHT = {
    "trigger": "triggers",
    "condition": "conditions",
    "class": "classes",
    "segment": "segments",
    "dead": "dead parts",
}


@dataclass(frozen=True)
class Example:
    """A seed on which a defect shows, and the same with the defect's change if it has one."""

    name: str
    seed: Array
    changed: Array | None
    models: Sequence[str]
    before: Sequence[str]
    after: Sequence[str]
    """These two are the answers of `models`, in words."""


class Audit(AuditRecord, RecordResult):
    """What `dxonnx audit --json` prints."""

    command = "audit"
    layout = ReportLayout("audit.json", "defects", [REPORT, SUMMARY, SEEDS])
    _folder: Path | None = PrivateAttr(None)

    def publish(self, claim: Claim, pages: Callable[[], Mapping[str, str | bytes]] = dict) -> Self:
        self._folder = claim.folder
        return super().publish(claim, pages)

    def subject(self) -> str:
        return listed([model.name for model in self.models if model.name not in self.against])

    def blocks(self) -> list[Block]:
        return [*self.opening().blocks, *self.tables()]

    def opening(self) -> Opening:
        """Gives the verdict, a sentence for each defect, and what the verdict doesn't cover."""
        unsettled = [gate for gate in self.gates if not gate.settled]
        caveats = [f"Could not tell ({gate.name}): {gate.detail}." for gate in unsettled]
        caveats += [f"Weaker check ({x.kind}: {x.model}): {x.weaker}" for x in self.checked if x.weaker]
        if self.not_checked:
            why = "" if self.models[1:] else " They need a second model: pass a trusted one with --against."
            caveats.append(f"Not looked for: {listed([_SOUGHT[kind] for kind in self.not_checked])}.{why}")
        if self.defects:
            faulty = list(dict.fromkeys(defect.model for defect in self.defects))
            verdict = Verdict(f"Failed: {counted(len(self.defects), 'defect')} in {listed(faulty)}.", False)
            words = ["dxonnx", "replay", str(self._folder), f"{faulty[0]}=MENDED.onnx", "--expect", "fixed"]
            steps = [Step("Once you have a mended model, count the defects again:", shlex.join(words))]
            return Opening(verdict, list(map(sentence, self.defects)), caveats, steps if self._folder else [])
        sought = listed(list(dict.fromkeys(_SOUGHT[each.kind] for each in self.checked)))
        against = f", held against {listed(self.against)}" if self.against else ""
        if unsettled:
            verdict = Verdict(
                f"Could not tell: no defect was found in {self.subject()}, but not every check is settled."
            )
        else:
            verdict = Verdict(f"Passed: no defect was found in {self.subject()}{against}.", True)
        return Opening(verdict, [f"The audit looked at {sought}."], caveats)

    def tables(self) -> list[Table]:
        """Gives the checks that are not settled, what was looked for and not found, and the ranking."""
        rows: dict[str, list[list[str]]] = {"could not tell": [], "passed": []}
        for x in self.checked:
            gap = percent(None if x.rate is None else x.gap)
            rows[x.outcome].append([x.model, _SOUGHT[x.kind], x.summary, gap, percent(x.limit)])
        header = ["Model", "Looked at", "Nearest to a defect", "Gap", "Limit"]
        constraints = list(dict.fromkeys(name for standing in self.ranking for name in standing.robustness))
        has_labels = any(standing.accuracy is not None for standing in self.ranking)
        lines = [
            [
                f"{x.model} (trusted)" if x.trusted else x.model,
                "-" if x.trusted else str(x.defects),
                *([percent(x.accuracy)] if has_labels else []),
                *(percent(x.robustness.get(name)) for name in constraints),
            ]
            for x in self.ranking
        ]
        columns = [
            "Ranking",
            "Defects",
            *(["Accuracy"] if has_labels else []),
            *(f"Withstands {x}" for x in constraints),
        ]
        tables = [
            Table([*header[:2], "Left open", *header[3:]], rows["could not tell"], "Could not tell", text_columns=3),
            Table(header, rows["passed"], "Looked for, and not found", text_columns=3),
            Table(columns, lines, "Ranking"),
        ]
        return [table for table in tables if table.rows]


def sentence(defect: Measurement) -> str:
    """Says what a defect is."""
    return defect.summary + (f" It breaks under {listed(defect.also)} too." if defect.also else "")


def audit_page(result: Audit, form: InputSpec, examples_of: Callable[[Measurement], list[Example]]) -> str:
    """Gives `report.html`."""

    def shown(value: Array) -> dict[str, str]:
        if input_type(form).pixel_grid:
            return {"picture": embedded(input_type(form).draw(value))}
        return {"text": to_text(value) if form.kind == "text" else ""}

    sections = [(defect, sentence(defect), examples_of(defect)) for defect in result.defects]
    opening = result.opening()
    return render(
        "audit.html", result=result, opening=opening, warnings=result.warnings, sections=sections, shown=shown
    )


def pack_seeds(seeds: Seeds, rows: Array) -> bytes:
    """Gives an archive of some seeds, each as a file in its own format, in the order of `rows`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(_FORM, json.dumps(saving.form_to_json(seeds.form)))
        for index, row in enumerate(rows.tolist()):
            data = saving.encode(seeds.take(rows[[index]])[0], seeds.form, seeds.extras_of(row))
            archive.writestr(f"{row:06d}{saving.suffix(seeds.form)}", data)
    return buffer.getvalue()


def unpack_seeds(path: Path) -> Seeds:
    """Reads what `pack_seeds` gave."""
    try:
        with zipfile.ZipFile(path) as archive:
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in archive.infolist()):
                raise zipfile.BadZipFile("it is not as an audit writes it")
            form = saving.form_from_json(json.loads(archive.read(_FORM)))
            names = [name for name in archive.namelist() if name != _FORM]
            values, extras = zip(*(saving.decode(archive.read(name), form, name) for name in names), strict=True)
    except (OSError, ValueError, TypeError, LookupError, zipfile.BadZipFile) as error:
        raise RunError(f"{path} is damaged: {reason(error)}.", "Get a whole copy of the audit.") from error
    joined = {name: np.stack([own[name] for own in extras]) for name in extras[0]}
    return Seeds(form, compact(np.stack(values), form), names, extras=joined, source=str(path))
