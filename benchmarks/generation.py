"""`diff` on text generators: `python -m benchmarks.generation [limit] [script]`.

`limit` relates the KL to the accuracy that a copy loses, and counts the verdicts on small draws of text. `script` holds
`diff`'s KL and CPU time against those of a script that uses no code of dxonnx.
"""

import json
import resource
import subprocess
import sys
from collections import Counter

import numpy as np

from benchmarks.common import choose, isolated, publish, scratch
from benchmarks.generation_models import COPIES, SMOL, model, paragraphs

PARAGRAPHS = 20
DRAWS = 200
PARAGRAPHS_A_DRAW = 5
TIMED_PARAGRAPHS = {"int8": 40, "int4": 10}

SCRIPT = """
import json, sys
import numpy as np, onnxruntime, torch, transformers

folder, path, seeds = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
original = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = torch.get_num_threads()
copy = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
empty = np.zeros((1, original.config.num_key_value_heads, 0, original.config.head_dim), np.float32)
cache = {each.name: empty for each in copy.get_inputs() if each.name.startswith("past")}
divergences, same = [], []
for line in open(seeds, encoding="utf-8").read().splitlines():
    ids = np.array([tokenizer(line).input_ids])
    with torch.no_grad():
        first = original(torch.from_numpy(ids), use_cache=False).logits[0].double().log_softmax(-1)
    logits = copy.run(["logits"], {"input_ids": ids, "attention_mask": np.ones_like(ids), **cache})[0]
    second = torch.from_numpy(logits[0]).double().log_softmax(-1)
    divergences += (first.exp() * (first - second)).sum(-1).tolist()
    same += (first.argmax(-1) == second.argmax(-1)).tolist()
print(json.dumps({"kl": np.mean(divergences), "agreement": np.mean(same), "tokens": len(same)}))
"""


def _verdicts_on_draws(positions, seed_of_position, limit):
    from dxonnx.commands.diff.loss_gates import settles
    from dxonnx.tasks.divergence import loss_of

    rng = np.random.default_rng(0)
    verdicts = Counter()
    for _ in range(DRAWS):
        drawn = positions.take(np.isin(seed_of_position, rng.choice(PARAGRAPHS, PARAGRAPHS_A_DRAW, replace=False)))
        loss = loss_of(drawn.kl)
        verdicts[settles(loss, drawn.loss_bounds(), limit) and ("passed" if loss <= limit else "failed")] += 1
    return {f"draws {name}": f"{verdicts[name] / DRAWS:.0%}" for name in ("passed", "failed")}


def _limit_rows(family, kinds):
    from dxonnx.commands.diff.limits import GivenLimits
    from dxonnx.commands.diff.steps import DiffPipeline
    from dxonnx.config import Config
    from dxonnx.session import Sources
    from dxonnx.tasks.divergence import TokenLoss

    models = [model(family, kind) for kind in ("fp32", *kinds)]
    pipeline = DiffPipeline.open(Sources(models, paragraphs(PARAGRAPHS)), Config(), GivenLimits(TokenLoss.limit), None)
    rows = []
    for kind, copy, (comparison,) in zip(kinds, pipeline.run().copies, pipeline.comparisons.values(), strict=True):
        found, output = comparison.positions.found, copy.outputs[0]
        following = np.concatenate([np.append(window.ids[1:], -1) for _, window in comparison.windows])
        seeds = np.concatenate([np.full(len(window.ids), row) for row, window in comparison.windows])
        right = (found["top"] == following[:, None])[following >= 0].mean(axis=0)
        beliefs = found["belief"].mean(axis=0)
        rows.append(
            {
                "model": family,
                "copy": kind,
                "tokens": output.compared,
                "KL": output.kl,
                "agreement": f"{output.agreement:.1%}",
                "perplexity ratio": f"{output.generation.perplexity_ratio:.3f}",
                "expected drop": f"{1 - beliefs[1] / beliefs[0]:.1%}",
                "true drop": f"{1 - right[1] / right[0]:.1%}",
                "grade": copy.grade,
                "not passed": ", ".join(gate.name.rpartition(": ")[2] for gate in copy.gates if not gate.passed),
                **_verdicts_on_draws(comparison.positions, seeds, TokenLoss.limit),
            }
        )
    return rows


def limit():
    # Two processes a family keep the memory under 5 GB.
    groups = [(family, part) for family, kinds in COPIES.items() for part in (kinds[:2], kinds[2:])]
    publish("generation-limit", [row for group in groups for row in isolated(_limit_rows, *group)[0]])


def _timed(*arguments):
    """What a Python command prints as JSON, and the CPU seconds of it and its children."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    printed = subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, check=False).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return json.loads(printed), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def script():
    rows = []
    for kind, count in TIMED_PARAGRAPHS.items():
        seeds = scratch("paragraphs.txt")
        seeds.write_text("\n".join(paragraphs(count)), encoding="utf-8")
        models = [model(SMOL, "torch"), model(SMOL, kind)]
        separate, script_seconds = _timed("-c", SCRIPT, *models, seeds)
        out = ["--out", scratch(f"generation-{kind}"), "--overwrite", "--json"]
        result, seconds = _timed("-m", "dxonnx", "diff", *models, "--seeds", seeds, *out)
        output = result["copies"][0]["outputs"][0]
        rows.append(
            {
                "copy": kind,
                "tokens": output["compared"],
                "outcome": result["outcome"],
                "KL": f"{output['kl']:.6g}",
                "script's KL": f"{separate['kl']:.6g}",
                "agreement": f"{output['agreement']:.2%}",
                "script's agreement": f"{separate['agreement']:.2%}",
                "CPU s": seconds,
                "script's CPU s": script_seconds,
                "ratio": seconds / script_seconds,
            }
        )
    publish("generation-script", rows)


if __name__ == "__main__":
    parts = {"limit": limit, "script": script}
    for name in choose(parts):
        parts[name]()
