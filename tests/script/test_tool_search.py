import pytest

from ethos_runtime import Tool
from ethos_runtime.script.tool_search import rank_tools

TOOLS = [
    Tool.from_schema(name, description, {"type": "object"}, lambda context, arguments: "")
    for name, description in {
        "list_projects": "Lists the projects.",
        "delete_invoice": "Deletes an invoice for good.",
        "get_invoice_lines": "Gives the lines of an invoice.",
        "approve_invoice": "Approves an invoice.",
        "approve-purchase-request": "Lets a purchase go ahead.",
        "sendHTMLReminder": "Mails a customer. It is meant for overdue payments.",
    }.items()
]


def names(query):
    return [tool.name for tool in rank_tools(TOOLS, query)]


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("approve PRs", "approve-purchase-request"),
        ("read an invoice", "get_invoice_lines"),
        ("deleting invoices", "delete_invoice"),
        ("html", "sendHTMLReminder"),
        ("overdue payment", "sendHTMLReminder"),
        ("proj", "list_projects"),
    ],
)
def test_the_best_match_comes_first(query, best):
    assert names(query)[0] == best


def test_partial_matches_follow_full_ones_and_the_rest_are_left_out():
    found = names("approve invoice")
    assert found[0] == "approve_invoice"
    assert set(found[1:]) == {"approve-purchase-request", "delete_invoice", "get_invoice_lines"}


def test_an_empty_query_gives_every_tool_in_order():
    assert rank_tools(iter(TOOLS), " ") == TOOLS


@pytest.mark.parametrize("query", ["zebra", "???", "\ud800", "x" * 1_000_000], ids=["word", "marks", "broken", "huge"])
def test_a_query_that_matches_nothing_gives_nothing(query):
    assert names(query) == []
