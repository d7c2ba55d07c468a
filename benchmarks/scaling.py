"""Time and memory as the seeds grow tenfold, and the time that `--help` takes."""

import subprocess
import sys
import time

from benchmarks import common


def search(count: int) -> tuple[int, float]:
    import dxonnx

    seeds, out = common.mnist()["x_test"][:count], common.scratch("run")
    run = dxonnx.fuzz(common.lenets(), seeds, constraints={"noise": {"linf": 26}}, out=out, overwrite=True)
    return run.info.totals.findings, run.info.timing.search_seconds


def main() -> None:
    rows = []
    for count in (1000, 10_000):
        (findings, seconds), memory = common.isolated(search, count)
        rows.append({"seeds": count, "findings": findings, "seconds": seconds, "peak GB": memory})
    rows.append({"seeds": "ratio"} | {key: rows[1][key] / rows[0][key] for key in list(rows[0])[1:]})
    common.publish("scaling", rows)
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "dxonnx", "--help"], check=True, capture_output=True)
    common.publish("start", [{"command": "dxonnx --help", "seconds": time.perf_counter() - started}])


if __name__ == "__main__":
    main()
