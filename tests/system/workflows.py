"""action.yml, and the GitHub workflows that the manual shows."""

import re

import yaml

from tests.support import ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
ACTION_NAME = "your-org/dxonnx@main"


def workflows():
    pages = [ROOT / "docs/ci.md", ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    texts = (page.read_text("utf-8") for page in dict.fromkeys(pages))
    return [block for text in texts for block in re.findall(r"```yaml\n(.*?)```", text, re.S) if "runs-on:" in block]


def documented_steps():
    """What stands under `with` at each use of the action in docs/ci.md."""
    (job,) = yaml.safe_load(workflows()[0])["jobs"].values()
    return [step["with"] for step in job["steps"] if step.get("uses") == ACTION_NAME]


def inputs_of(given):
    """As the runner fills them in."""
    return {name: declared.get("default", "") for name, declared in ACTION["inputs"].items()} | given
