"""The result of `audit`: its summary, its page, and the seeds that it keeps for `replay`."""

import io
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from dxonnx.reports.commands import command, flag_words, follow_up, given_flags, model_argument
from dxonnx.reports.pictures import embedded, embedded_sound
from dxonnx.reports.rows import row_values
from dxonnx.results import RecordResult
from dxonnx.runs.header import Outcome
from dxonnx.runs.records import GateResult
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
_WHAT_A_GAP_IS = (
    "A gap is how much more often the worst thing found happens to the model than to those that it is held against. "
    "Past the limit it is a defect."
)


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
        return [*self.opening().blocks(), *self.tables()]

    def brief(self) -> list[Block]:
        # The opening says what was left open, and a defect is its own evidence.
        evidence: list[Block | None] = []
        has_gaps = any(each.outcome == "passed" and each.rate is not None for each in self.checked)
        if not self.defects and has_gaps and (checks := self._check_table("passed")):
            evidence += [checks.without("Nearest to a defect"), _WHAT_A_GAP_IS]
        if len(self.models) - len(self.against) > 1:
            evidence.append(self._ranking_table())
        return self.opening().blocks(*evidence)

    def opening(self) -> Opening:
        """Gives the verdict, a sentence for each defect, and what the verdict doesn't cover."""
        unsettled = [gate for gate in self.gates if not gate.settled]
        caveats = [_left_open(gate, bool(self.defects)) for gate in unsettled]
        caveats += [
            f"The check of {x.model} for {_SOUGHT[x.kind]} is weaker. {x.weaker}" for x in self.checked if x.weaker
        ]
        if self.not_checked:
            why = "" if self.models[1:] else " They need a second model: pass a trusted one with --against."
            caveats.append(f"Not looked for: {listed([_SOUGHT[kind] for kind in self.not_checked])}.{why}")
        if self.defects:
            faulty = list(dict.fromkeys(defect.model for defect in self.defects))
            verdict = Verdict(f"Failed: {counted(len(self.defects), 'defect')} in {listed(faulty)}.", False)
            return Opening(verdict, list(map(sentence, self.defects)), caveats, list(self._on_mended(faulty[0])))
        sought = listed(list(dict.fromkeys(_SOUGHT[each.kind] for each in self.checked)))
        against = f", held against {listed(self.against)}" if self.against else ""
        if unsettled:
            verdict = Verdict(
                f"Could not tell: no defect was found in {self.subject()}, but not every check is settled.", False
            )
        else:
            verdict = Verdict(f"Passed: no defect was found in {self.subject()}{against}.", True)
        return Opening(verdict, [f"The audit looked at {sought}."], caveats, list(self._on_all_seeds()))

    def _on_mended(self, name: str) -> Iterator[Step]:
        """Offers `replay` on a new version of one model, with what it takes to load the models."""
        if self._folder:
            loading = flag_words(self, ("--op-library", "--allow-code"))
            replay = command("dxonnx", "replay", self._folder, f"{name}=MENDED.onnx", "--expect", "fixed", *loading)
            yield Step("Once you have a mended model, count the defects again:", replay)

    def _on_all_seeds(self) -> Iterator[Step]:
        """Offers the same audit without `--limit`, where that left seeds out and there is no pass."""
        if self.passed or ["--limit", str(self.seeds)] not in (self.flags or ()) or self.available_seeds == self.seeds:
            return
        audited = [model for model in self.models if model.name not in self.against]
        trusted = [model for model in self.models if model.name in self.against]
        against = [word for model in trusted for word in ("--against", model_argument(model))]
        again = follow_up(self, "audit", audited, *against, keep=given_flags(self) - {"--limit"})
        if again and all(model.path for model in trusted):
            yield Step(f"--limit took only {counted(self.seeds, 'seed')}. To audit on all of them:", again)

    def tables(self) -> list[Table]:
        """Gives the checks that are not settled, what was looked for and not found, and the ranking."""
        tables = (self._check_table("could not tell"), self._check_table("passed"), self._ranking_table())
        return list(filter(None, tables))

    def _check_table(self, outcome: Outcome) -> Table | None:
        rows = [
            [x.model, _SOUGHT[x.kind], x.summary, percent(None if x.rate is None else x.gap), percent(x.limit)]
            for x in self.checked
            if x.outcome == outcome
        ]
        if outcome == "passed":
            title, what = "Looked for, and not found", "Nearest to a defect"
        else:
            title, what = "Could not tell", "Left open"
        return Table(["Model", "Looked at", what, "Gap", "Limit"], rows, title, text_columns=3) if rows else None

    def _ranking_table(self) -> Table | None:
        constraints = list(dict.fromkeys(name for standing in self.ranking for name in standing.robustness))
        kinds = [name.partition(" ")[0] for name in constraints]
        has_labels = any(standing.accuracy is not None for standing in self.ranking)
        rows = [
            [
                f"{x.model} (trusted)" if x.trusted else x.model,
                "-" if x.trusted else str(x.defects),
                *([percent(x.accuracy)] if has_labels else []),
                *(percent(x.robustness.get(name)) for name in constraints),
            ]
            for x in self.ranking
        ]
        withstood = (f"Withstands {name}" for name in (kinds if len(set(kinds)) == len(kinds) else constraints))
        header = ["Ranking", "Defects", *(["Accuracy"] if has_labels else []), *withstood]
        return Table(header, rows, "Ranking") if rows else None


def _left_open(gate: GateResult, has_defects: bool) -> str:
    """Says which check could not tell, and why. The gate of a check is named by its kind and its model."""
    kind, _, model = gate.name.partition(": ")
    if kind not in _SOUGHT:
        return f"There may be more defects: {gate.detail}." if has_defects else f"Could not tell: {gate.detail}."
    return f"The check of {model} for {_SOUGHT[kind]} could not tell. {gate.detail}."


def sentence(defect: Measurement) -> str:
    """Says what a defect is."""
    return defect.summary + (f" It breaks under {listed(defect.also)} too." if defect.also else "")


def audit_page(result: Audit, form: InputSpec, examples_of: Callable[[Measurement], list[Example]]) -> str:
    """Gives `report.html`."""

    kind = input_type(form)

    def shown(value: Array) -> dict[str, object]:
        return {
            "picture": embedded(kind.draw(value)) if kind.drawable else "",
            "sound": embedded_sound(kind.play(value)),
            "text": to_text(value) if form.kind == "text" else "",
            "row": row_values(value, form),
        }

    sections = [(defect, sentence(defect), examples_of(defect)) for defect in result.defects]
    return result.page("audit.html", result.opening(), sections=sections, shown=shown)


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
