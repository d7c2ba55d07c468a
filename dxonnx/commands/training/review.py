"""What `trace` gives: records, a CSV, and a page of pictures to review."""

import numpy as np

from dxonnx.commands.training.pollution import ClassPair
from dxonnx.inputs.seeds import Seeds
from dxonnx.inputs.tables.delimited import write_rows
from dxonnx.inputs.types import input_type
from dxonnx.outputs import ReportLayout
from dxonnx.reports.blocks import Block, Opening, Table, Verdict, percent
from dxonnx.reports.pictures import embedded
from dxonnx.results import RecordResult
from dxonnx.runs.records import Record

_SHOWN = 96
"""Pictures in the first gallery: about a screen of them."""
_PAGE = "review.html"
_RANKING = "suspects.csv"


class Suspect(Record):
    """A training sample that carries the label of a pair that stands out."""

    index: int
    name: str
    label: int
    likely_class: int
    trusted_class: int
    score: float
    """By the ranking asked for. Above 0, the sample is flagged."""
    similarity: float
    """To the nearest generated input: SSIM for images, else minus the distance."""
    dispute: float
    """The trusted model's lead of `likely_class` over `label`, in logits."""
    flagged: bool


class Trace(RecordResult):
    """What `dxonnx trace --json` prints."""

    command = "trace"
    layout = ReportLayout("trace.json", "pairs", [_PAGE, _RANKING])

    samples: int
    generated: int
    class_names: list[str] | None
    ranking: str
    pairs: list[ClassPair]
    suspects: list[Suspect]
    """The likeliest first."""

    @property
    def alarm(self) -> bool:
        """Tells whether any class pair stands out."""
        return any(pair.stands_out for pair in self.pairs)

    def name(self, index: int) -> str:
        return self.class_names[index] if self.class_names else str(index)

    def verdict(self) -> str:
        """Gives the result in one sentence."""
        pairs = [
            f"{self.name(p.true_class)} labelled as {self.name(p.given_class)}" for p in self.pairs if p.stands_out
        ]
        if not pairs:
            return f"No class pair stands out among {self.generated:,} generated inputs, so no sample is flagged."
        flagged = sum(each.flagged for each in self.suspects)
        return f"{flagged:,} of {self.samples:,} training samples look mislabelled: {', '.join(pairs)}."

    def blocks(self) -> list[Block]:
        return [Verdict(self.verdict()), self.table()]

    def where(self) -> str | None:
        if self._page is None:
            return None
        return f"The ranking is in {self._page.with_name(_RANKING)}. Review it in {self._page}"

    def table(self) -> Table:
        """Gives the class pairs that were searched, as a table."""
        rows = [
            [
                self.name(p.true_class),
                self.name(p.given_class),
                *(f"{n:,}" for n in (p.findings, p.mirrored, p.disputed)),
                percent(p.leak),
                "yes" * p.stands_out,
            ]
            for p in self.pairs
        ]
        return Table(
            ["Trusted says", "Suspect says", "Findings", "The other way", "Disputed labels", "Leak", "Stands out"],
            rows,
            text_columns=2,
        )


def trace_files(result: Trace, samples: Seeds) -> dict[str, str]:
    """Gives the folder's files by name. The JSON leaves the long list of suspects to the CSV."""
    return {
        Trace.layout.record: result.model_dump_json(indent=1, exclude={"suspects"}),
        _PAGE: review_page(result, samples),
        _RANKING: suspects_csv(result),
    }


def suspects_csv(result: Trace) -> str:
    header = [
        "rank",
        "index",
        "name",
        "label",
        "likely_class",
        "trusted_class",
        "flagged",
        "score",
        "similarity",
        "dispute",
    ]
    rows = [
        [
            rank,
            each.index,
            each.name,
            *map(result.name, (each.label, each.likely_class, each.trusted_class)),
            int(each.flagged),
            *(f"{value:.5f}" for value in (each.score, each.similarity, each.dispute)),
        ]
        for rank, each in enumerate(result.suspects, 1)
    ]
    return write_rows([header, *rows])


def review_page(result: Trace, seeds: Seeds) -> str:
    """Renders `review.html`, with pictures of the samples around the cut-off."""
    inputs = input_type(seeds.form)

    def picture(suspect: Suspect) -> str:
        return embedded(inputs.draw(seeds.take(np.array([suspect.index]))[0])) if inputs.drawable else ""

    def shown(suspects: list[Suspect]) -> list[tuple[Suspect, str]]:
        return [(suspect, picture(suspect)) for suspect in suspects]

    flagged = sum(each.flagged for each in result.suspects)
    galleries = {
        "The most suspect": result.suspects[: min(flagged, _SHOWN)],
        "The last that are flagged": result.suspects[max(flagged - _SHOWN // 2, _SHOWN) : flagged],
        "The first that are not": result.suspects[flagged : flagged + _SHOWN // 2],
    }
    return result.page(
        "review.html",
        Opening(Verdict(result.verdict(), not result.alarm), []),
        galleries={title: shown(own) for title, own in galleries.items() if own},
    )
