"""What a `diff` of text generators adds to the terminal, `summary.md` and the report."""

import itertools
from collections.abc import Iterator, Sequence

from dxonnx.commands.diff.generation_records import DecodingCheck, GenerationDiff
from dxonnx.commands.diff.records import CopyDiff, OutputDiff
from dxonnx.reports.blocks import Table, listed, percent
from dxonnx.reports.segments import Panel
from dxonnx.text import counted

_PLACES_IN_THE_SUMMARY = 3
_CHARACTERS_BEFORE = 40
_SUBJECTS = {"cache": "The cache", "left padding": "Left padding", "right padding": "Right padding"}
_EXCUSES = {
    "not supported": "because GroupQueryAttention takes padding only on the right",
    "as the original": "as it does those of the original when that is fed alike",
}


def generators(copies: Sequence[CopyDiff]) -> list[tuple[CopyDiff, OutputDiff, GenerationDiff]]:
    """Gives the copies that generate text, each with its figures."""
    return [(copy, each, each.generation) for copy in copies for each in copy.outputs if each.generation]


def _kl(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def sentences(copies: Sequence[CopyDiff]) -> Iterator[str]:
    """Yields each generator's main figures, and how far the run has tested."""
    reaches = []
    for copy, output, figures in generators(copies):
        if not output.equal:
            low, high = map(_kl, figures.kl_interval)
            ratio = figures.perplexity_ratio
            perplexity = f", and its perplexity is {ratio:,.3f} times the original's" if ratio else ""
            yield f"The mean KL divergence of {copy.name} is {_kl(output.kl)} ({low} to {high}){perplexity}."
        reaches.append(_reach(copy, figures))
    yield from dict.fromkeys(reaches)
    for (outcome, why), (kind, subject) in itertools.product(_EXCUSES.items(), _SUBJECTS.items()):
        if names := [x.name for x in copies if any((y.kind, y.outcome) == (kind, outcome) for y in x.decoding)]:
            yield f"{subject} changes or breaks the answers of {listed(names)}, {why}."


def _reach(copy: CopyDiff, figures: GenerationDiff) -> str:
    furthest = max([figures.longest, *(check.tokens for check in copy.decoding if check.kind == "length")])
    text = f"Texts were tested up to {counted(furthest, 'token')}"
    if figures.context and figures.context > furthest:
        text += f", of the {figures.context:,} that the model reads"
    if furthest > figures.longest:
        text += f": the longest seed has {figures.longest:,}, and some were joined"
    if figures.cut_seeds:
        return f"{text}. {counted(figures.cut_seeds, 'longer seed')} had to be read in parts."
    return f"{text}." if furthest == figures.context else f"{text}. To test further, pass longer seeds."


def panels(copies: Sequence[CopyDiff]) -> list[Panel]:
    """Tabulates the divergence, how it goes with the length, and the other ways of feeding."""
    own = generators(copies)
    if not own:
        return []
    spread = [
        [
            copy.name,
            _kl(output.kl),
            *map(_kl, figures.kl_percentiles.values()),
            "{1:,.2f} against {0:,.2f}".format(*figures.perplexity) if figures.perplexity else "-",
        ]
        for copy, output, figures in own
    ]
    lengths = [
        [copy.name, f"{each.first:,} to {each.last:,}", f"{each.tokens:,}", _kl(each.kl), percent(each.agreement)]
        for copy, _, figures in own
        for each in figures.by_length
    ]
    checks = [[copy.name, *_check_cells(each)] for copy, _, _ in own for each in copy.decoding]
    return [
        Panel(
            Table(["Copy", "Mean", "Median", "90%", "99%", "Largest", "Perplexity"], spread, "KL divergence"),
            "The KL divergence from the original is in nats, over all tokens. "
            "The perplexity is the copy's against the original's. "
            "The error is the logits' root mean square difference, over their spread.",
        ),
        Panel(
            Table(["Copy", "Positions", "Tokens", "KL", "Agreement"], lengths, "As the text grows", 2),
            "A sound copy does as well far into a text as at its start.",
        ),
        Panel(
            Table(["Copy", "Fed with", "Outcome", "Original's KL", "Its KL"], checks, "The cache and padding", 3),
            "Each figure is a model's KL from its own single pass. For joined seeds, it is that from the original.",
        ),
    ]


def _check_cells(check: DecodingCheck) -> list[str]:
    outcome = "FAILED" if check.outcome == "failed" else check.outcome
    return [check.what, outcome, _kl(check.original_kl), _kl(check.kl)]


def worst_places(copies: Sequence[CopyDiff]) -> Table | None:
    """Tabulates the few places at which each copy is furthest from the original."""
    rows = [
        [
            copy.name,
            f"{place.seed}, token {place.position:,}",
            repr(place.before[-_CHARACTERS_BEFORE:]),
            *(f"{token!r} {share:.0%}" for (token, share), *_ in place.likeliest),
            _kl(place.kl),
        ]
        for copy, output, figures in generators(copies)
        if not output.equal
        for place in figures.worst_places[:_PLACES_IN_THE_SUMMARY]
    ]
    header = ["Copy", "Worst places", "After", "The original says", "The copy says", "KL"]
    return Table(header, rows, "Worst places", 5) if rows else None
