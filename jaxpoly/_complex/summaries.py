"""The words and tables of `repr` and of a notebook's display."""

from collections.abc import Mapping
from html import escape

from jaxpoly._domain import GivenDomain, in_words
from jaxpoly._network import Network

# Showing a result must not start long work, so its cells are counted only where that is quick.
QUICK = 2 * 10**6  # vertices times the cells around each


def title(network: Network, domain: GivenDomain) -> str:
    return f"{network!r} on {in_words(domain, network.widths[0])}"


def html_table(facts: Mapping[str, object]) -> str:
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    rows = (cell("th", name) + cell("td", escape(str(fact))) for name, fact in facts.items())
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"
