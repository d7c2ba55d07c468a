"""What `--prove` decides, and what it costs: `python -m benchmarks.proofs [CASE...]`.

Each case runs twice. The second run all but leaves the search out, so that the solvers also get the seeds that have a
finding. No seed may be proved in one run and have a finding in either, and every finding has to replay.
"""

import sys
from collections.abc import Callable
from typing import Any

import dxonnx
from benchmarks import common, domains

_PDF_ROWS = 500
_DIGITS = 100
_CREDIT_ROWS = 100
_CREDIT_MODELS = ("lr", "rf", "xgb", "lgb")
_CREDIT_RULES = [
    {"match": "*", "may": "stay"},
    {"match": ["credit_amount", "duration"], "may": "change", "within": "20%"},
    {"match": "age", "may": "increase", "within": 3},
    {"match": ["purpose", "housing", "saving_accounts"], "may": "change"},
]
_CREDIT_CHANGES = {"features": {"rules": _CREDIT_RULES, "max_changed": 2}}


def _pdf(max_changed: int | None) -> dict[str, Any]:
    return {
        "models": [common.data() / f"pdf/pdf_{name}.onnx" for name in ("xgb", "lgb")],
        "seeds": common.data() / "pdf/test.csv.gz",
        "limit": _PDF_ROWS,
        "constraints": {"features": common.pdf_rules(5)["features"] | {"max_changed": max_changed}},
    }


def _credit(*names: str, **config: Any) -> dict[str, Any]:
    models = [common.data() / f"credit/{name}.onnx" for name in names]
    return {
        "models": models,
        "seeds": common.data() / "credit/test.csv",
        "config": {"input": {"label": "risk"}} | config,
    }


def _lenets(linf: int) -> dict[str, Any]:
    return {
        "models": common.lenets(),
        "seeds": common.mnist()["x_test"][:_DIGITS],
        "constraints": {"noise": {"linf": linf}},
    }


CASES: dict[str, Callable[[], dict[str, Any]]] = {
    "within-5": lambda: _pdf(None),
    "three-changes": lambda: _pdf(3),
    "android": domains.JOBS["android"],
    "credit": lambda: _credit(*_CREDIT_MODELS, constraints=[_CREDIT_CHANGES]) | {"limit": _CREDIT_ROWS},
    "credit-properties": lambda: _credit(
        "xgb", properties=[{"invariant": ["sex", "age"]}, {"monotonic": {"duration": "decreasing"}, "tolerance": 0.05}]
    ),
    **{f"lenets-{linf}": lambda linf=linf: _lenets(linf) for linf in (1, 2, 4)},
}


def _run(job: dict[str, Any], **options: Any) -> dxonnx.Run:
    run = dxonnx.fuzz(**job, **options, prove=True, jobs=1, out=common.scratch("proofs"), overwrite=True)
    if run.findings and dxonnx.replay(run).reproduced < len(run.findings):
        sys.exit("A finding doesn't replay.")
    return run


def _jobs(run: dxonnx.Run, status: str) -> set[tuple[int, int]]:
    return {job for job, proof in run.logs.proofs.items() if proof.status == status}


def measure(case: str) -> dict[str, Any]:
    job = CASES[case]()
    run = _run(job)
    proofs = run.info.proofs
    proved, found = _jobs(run, "proved"), run.logs.found_jobs()
    searched = sorted({seed for seed, _ in found})
    if case.startswith("lenets"):
        # Bounds are dear, so only the digits with a finding go to them again.
        again = _run(job | {"seeds": job["seeds"][searched]}, strategy="random", steps=1) if searched else run
        wrong = len(again.info.proofs.proved) if searched else 0
    else:
        again = _run(job, strategy="random", steps=1, shrink=False)
        wrong = len((proved | _jobs(again, "proved")) & (found | again.logs.found_jobs()))
    return {
        "case": case,
        "seeds": run.info.totals.seeds,
        "disagree untouched": run.info.totals.split_seeds,
        "has a finding": len(searched),
        "of those, by a solver": len(_jobs(run, "found")),
        "proved": len(proofs.proved),
        "open": len(proofs.open),
        "CPU seconds of --prove": sum(proof.cpu_seconds for proof in run.logs.proofs.values()),
        "largest slack": max(each.slack or 0.0 for each in proofs.constraints),
        "found with no search": again.info.totals.seeds_with_findings,
        "proved and found": wrong + len(proofs.contradicted),
    }


def main() -> None:
    rows = []
    for case in common.choose(CASES):
        rows.append(measure(case))
        common.publish("proofs", rows)
    if any(row["proved and found"] for row in rows):
        sys.exit("A proved seed has a finding.")


if __name__ == "__main__":
    main()
