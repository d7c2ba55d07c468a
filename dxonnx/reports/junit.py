"""A run as JUnit XML. Only a gate can fail: findings alone fail nothing."""

from xml.etree import ElementTree

from dxonnx.reports.summary import constraint_table, stop_sentence, verdict
from dxonnx.runs import Run
from dxonnx.text import plain


def junit_xml(run: Run) -> bytes:
    info, table = run.info, constraint_table(run.info)
    suite = ElementTree.Element("testsuite", name="dxonnx", time=f"{info.timing.search_seconds:.3f}")

    def case(group: str, name: str, output: str) -> ElementTree.Element:
        element = ElementTree.SubElement(suite, "testcase", classname=f"dxonnx.{group}", name=plain(name))
        ElementTree.SubElement(element, "system-out").text = plain(output)
        return element

    whole = case("run", " against ".join(model.name for model in info.models), verdict(info).text)
    if info.stopped in ("running", "interrupted"):
        ElementTree.SubElement(whole, "error", message=plain(stop_sentence(info)))
    for place, row in enumerate(table.rows):
        case(
            "constraints",
            f"{place}: {row[0]}",
            ", ".join(map(": ".join, zip(table.header, row, strict=True))),
        )
    for gate in info.gates:
        element = case("gates", gate.name, gate.detail)
        if not gate.passed:
            ElementTree.SubElement(element, "failure", message=plain(gate.detail))
    counts = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    suite.attrib.update({key: str(len(suite.findall(path))) for key, path in counts.items()})
    root = ElementTree.Element("testsuites", suite.attrib)
    root.append(suite)
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return xml
