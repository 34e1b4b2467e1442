"""Pieces of queries."""

from dataclasses import dataclass

DAY = 86400

COLLECTOR = "rackproof_build_info"
"""It exists exactly while the collector is being scraped."""


@dataclass(frozen=True)
class Scope:
    """The nodes that a dashboard is about."""

    matcher: str
    labels: tuple[str, ...]
    """What a table needs to tell them apart."""

    def __call__(self, metric: str, *matchers: str) -> str:
        return f"{metric}{{{', '.join((self.matcher, *matchers))}}}"


# Grafana escapes a variable for a regular expression only if it can hold several values.
this_node = Scope('node="$node"', ())
chosen = Scope('node=~"$nodes"', ("node",))


def labelled(query: str, label: str, text: str) -> str:
    return f'label_replace({query}, "{label}", "{text}", "", "")'


def how_many(query: str, *, given: str) -> str:
    """Zero only if `given` exists, so that silence does not read as health."""
    return f"count({query}) or 0 * count({given})"


def spread(query: str, by: str = "") -> dict[str, str]:
    """Three lines by legend, for each value of the label `by`, however many nodes there are."""
    group, name = (f" by ({by}) ", f"{{{{{by}}}}} ") if by else ("", "")
    return {
        f"{name}highest": f"max{group}({query})",
        f"{name}median": f"quantile{group}(0.5, {query})",
        f"{name}lowest": f"min{group}({query})",
    }
