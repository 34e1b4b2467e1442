"""A step's parameters, turned back into what a plan would say."""

from collections.abc import Mapping
from typing import Any

from workloads.catalogue import catalogue
from workloads.parameters import declared


def written(workload: str, values: Mapping[str, Any]) -> dict[str, str]:
    """Without the empty ones. The values may have been through JSON, and be of a plug-in that is not here."""
    known = declared(catalogue()[workload].parameters) if workload in catalogue() else {}
    texts = {
        name: known[name].write(tuple(v) if isinstance(v, list) else v) if name in known else str(v)
        for name, v in values.items()
    }
    return {name: text for name, text in texts.items() if text}
