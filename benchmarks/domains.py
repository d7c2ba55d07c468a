"""The paper's five domains: `python -m benchmarks.domains [DOMAIN...]`. Every finding is replayed from its file."""

import sys
from collections.abc import Callable
from typing import Any

import dxonnx
from benchmarks import common
from dxonnx.sample_models.recipe import CONFIGS


def _built(domain: str, seeds: Any = None, **options: Any) -> dict[str, Any]:
    folder = common.built(domain)
    return {
        "models": sorted(folder.glob("*.onnx")),
        "seeds": seeds or folder / "seeds",
        "config": folder / "config.yaml",
        **options,
    }


def _three(pattern: str) -> list[Any]:
    return [common.data() / pattern.format(number) for number in (1, 2, 3)]


def _driving() -> dict[str, Any]:
    return _built("driving", sorted((common.built("driving") / "seeds").iterdir())[::11][:100])


JOBS: dict[str, Callable[[], dict[str, Any]]] = {
    "mnist": lambda: {"models": common.lenets(), "seeds": common.data() / "mnist/mnist.npz", "limit": 500},
    "imagenet": lambda: _built("imagenet", common.data() / "imagenet", limit=20),
    "driving": _driving,
    "pdf": lambda: {
        "models": _three("pdf/pdf_c{}.onnx"),
        "seeds": common.data() / "pdf/test.csv.gz",
        "constraints": common.pdf_rules(),
        "limit": 500,
    },
    "android": lambda: {
        "models": _three("android/app_c{}.onnx"),
        "seeds": common.distinct_apps(),
        "config": CONFIGS / "android.yaml",
    },
    "drebin": lambda: _built("drebin", common.built("drebin") / "malware", limit=500, from_class=1, to_class=0),
}


def search(domain: str) -> dict[str, Any]:
    run = dxonnx.fuzz(**JOBS[domain](), out=common.RESULTS / "runs" / domain, overwrite=True)
    totals, seconds = run.info.totals, run.info.timing.search_seconds
    return {
        "domain": domain,
        "seeds": totals.seeds,
        "disagree untouched": totals.split_seeds,
        "searched": totals.searched_seeds,
        "disagree after the search": totals.seeds_with_findings,
        "findings": ", ".join(f"{each.constraint} {each.findings}" for each in totals.constraints),
        "seconds": seconds,
        "findings a second": totals.findings / seconds,
        "in models": f"{run.info.timing.model_seconds / seconds:.0%}",
    }


def main() -> None:
    rows = []
    for domain in common.choose(JOBS):
        row, memory = common.isolated(search, domain)
        rows.append(row | {"peak GB": memory, "not reproduced": dxonnx.replay(common.RESULTS / "runs" / domain).fixed})
    common.publish("-".join(["domains", *sys.argv[1:]]), rows)


if __name__ == "__main__":
    main()
