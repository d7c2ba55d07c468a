"""What many tests pick out of a command's result."""


def generated(run):
    return [finding for finding in run.findings if finding.origin == "generated"]


def failed_gates(result):
    return {gate.name.rpartition(": ")[2] for gate in result.gates if not gate.passed}
