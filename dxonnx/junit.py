"""Test cases as JUnit XML."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from dxonnx.text import plain

_OWN_OPENING = re.compile(rb'<\?xml[^>]*>\s*<testsuites name="dxonnx"')
_OPENING_BYTES = 200


@dataclass(frozen=True)
class JUnitCase:
    """One test case. Without a `problem`, it has passed."""

    group: str
    name: str
    text: str
    problem: Literal["failure", "error"] | None = None


def junit_xml(cases: Sequence[JUnitCase], seconds: float) -> bytes:
    suite = ElementTree.Element("testsuite", name="dxonnx", time=f"{seconds:.3f}")
    for case in cases:
        text = "\n".join(map(plain, case.text.split("\n")))
        element = ElementTree.SubElement(suite, "testcase", classname=f"dxonnx.{case.group}", name=plain(case.name))
        if case.problem:
            # Jenkins shows the message, and GitLab the body.
            ElementTree.SubElement(element, case.problem, message=text.partition("\n")[0]).text = text
        ElementTree.SubElement(element, "system-out").text = text
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    suite.attrib.update({key: str(len(suite.findall(found))) for key, found in counts.items()})
    root = ElementTree.Element("testsuites", suite.attrib)
    root.append(suite)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def is_own_junit(path: Path) -> bool:
    """Tells whether a file may be replaced: one that `junit_xml` made, or an empty one, as `mktemp` leaves."""
    with path.open("rb") as file:
        opening = file.read(_OPENING_BYTES)
    return not opening or _OWN_OPENING.match(opening) is not None
