"""Detectors and a segmenter against their int8 copies: `diff`'s verdicts, and `fuzz` against random search."""

import dxonnx
from benchmarks import common
from benchmarks.quantizing import verdict
from benchmarks.vision_models import SUBJECTS, Subject

_SEARCHES = {"yolo": (50, 40), "segmenter": (50, 40), "detr": (6, 10)}
"""How many seeds are searched, and how many model calls each may take."""


def verdicts(subject: Subject) -> list[dict[str, object]]:
    result = dxonnx.diff([subject.original, subject.good, subject.broken], subject.seeds, config=subject.config)
    return [{"copy": copy.name} | verdict(copy) for copy in result.copies]


def search(name: str, subject: Subject, strategy: str) -> dict[str, object]:
    limit, steps = _SEARCHES[name]
    run = dxonnx.fuzz(
        [subject.original, subject.good],
        subject.seeds,
        config=subject.config,
        strategy=strategy,
        limit=limit,
        steps=steps,
        shrink=False,
        out=common.scratch(f"{name}-{strategy}"),
        overwrite=True,
    )
    untouched = sum(finding.origin == "seed" for finding in run.findings)
    return {
        "model": name,
        "strategy": strategy,
        "found": f"{len(run.findings) - untouched} of {limit - untouched}",
        "model calls": run.info.queries,
        "replayed": f"{dxonnx.replay(run).reproduced} of {len(run.findings)}",
    }


def main() -> None:
    for name in common.choose(SUBJECTS):
        subject = SUBJECTS[name]()
        common.publish(f"vision-{name}-diff", verdicts(subject))
        common.publish(f"vision-{name}-fuzz", [search(name, subject, each) for each in ("boundary", "random")])


if __name__ == "__main__":
    main()
