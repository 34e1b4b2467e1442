"""`collector nodes --drift`."""

from pathlib import Path

from collector import ranges, wording
from collector.cli import answers
from collector.cli.client import connect
from collector.cli.documents import Document, emit
from collector.cli.terminal import show, table
from collector.verdicts.drift import ClassDrift, Difference, survey


def report(config: Path | None, *, as_json: bool) -> None:
    with connect(config) as stub:
        classes = survey(answers.nodes(stub))
    if as_json:
        emit([_document(each, difference) for each in classes for difference in each.differences])
        return
    if not classes:
        show("No node has reported its hardware.")
    for each in classes:
        show(*([] if each is classes[0] else [""]), f"{each.name}: {_summary(each)}")
        if each.differences:
            rows = [[f"  {ranges.fold(found.nodes)}", str(found)] for found in each.differences]
            show(table(["  NODES", "DIFFERENCE"], rows))


def _summary(each: ClassDrift) -> str:
    odd = {node for difference in each.differences for node in difference.nodes}
    if len(each.nodes) == 1:
        return f"{each.nodes[0]} has no other node to be compared with."
    nodes = wording.count(len(each.nodes), "node")
    return (
        f"{len(odd)} of {nodes} {'differs' if len(odd) == 1 else 'differ'}."
        if odd
        else f"all {nodes} are alike."
    )


def _document(each: ClassDrift, difference: Difference) -> Document:
    return {
        "class": each.name,
        "nodes": list(difference.nodes),
        "range": ranges.fold(difference.nodes),
        "what": difference.what,
        "value": difference.value,
        "usual": difference.usual,
    }
