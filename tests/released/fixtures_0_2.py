"""Made tests/fixtures/released-0.2 with the code of c56759e, in the way that fixtures_0_1.py describes."""

import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

from ethos_runtime import Attachment, Personality, Runtime, Usage, defer, tool
from ethos_runtime.testing import ScriptedModel, call
from tests.released.fixtures_0_1 import main

# Pauses, jobs and undo records name their workspace, so it cannot be a test's own folder.
WORKSPACE = Path("/tmp/ethos-0.2-workspace")
FILES_BEFORE = {"prices.csv": "tea,3\n", "old.txt": "No longer needed.\n", "stock.csv": "tea,12\n"}
FILES_AFTER = {"prices.csv": "tea,4\n", "new/menu.txt": "Tea\n", "stock.csv": "tea,12\n"}
ORDERS = b"order,total\nA-7,50\n"
A_CENTURY = 100 * 365 * 24 * 3600

SHOP = Personality(
    id="shop", toolset=["refund", "read_file", "write_file", "remove", "mkdir", "glob", "run_code", "todo_add"]
)
refunds = []


@tool(needs_approval=True, script_safe=True)
def refund(order: str) -> str:
    """Pay an order back."""
    refunds.append(order)
    return f"Refunded {order}."


def lay_out(files):
    shutil.rmtree(WORKSPACE, ignore_errors=True)
    for name, text in files.items():
        (WORKSPACE / name).parent.mkdir(parents=True, exist_ok=True)
        (WORKSPACE / name).write_text(text)


async def fill(store, home):
    lay_out(FILES_BEFORE)
    edits = [
        call("write_file", path="prices.csv", content="tea,4\n"),
        call("write_file", path="new/menu.txt", content="Tea\n"),
        call("remove", path="old.txt"),
    ]
    restock = "import ethos\nethos.call('refund', order='B-2')\nopen('stock.csv', 'w').write('tea,20\\n')"
    model = ScriptedModel(
        ["There is one order.", Usage(input_tokens=90, output_tokens=9, cost_usd=0.25)],
        call("todo_add", content="Call Ann"),
        "Noted.",
        "This answer is taken back.",
        edits,
        "Changed.",
        call("refund", order="A-7"),
        call("run_code", code=restock, write=True),
    )
    async with Runtime(
        model=model, personality=SHOP, tools=[refund], store=store, home=home, workspace=WORKSPACE, sandbox="embedded"
    ) as runtime:
        object.__setattr__(runtime.config.limits, "pause_timeout_s", A_CENTURY)  # longer than the settings allow
        desk = runtime.session("desk", tenant="acme")
        await desk.ask("How many orders?", sender="ann", attachments=[Attachment(ORDERS, "text/csv", "orders.csv")])
        await desk.ask("[urgent] Remind me to call.", sender="ann")
        await desk.rewind((await desk.ask("A slip of the tongue", sender="bob")).turn)
        await runtime.session("edits").ask("Raise the price.", approve=lambda *_: True)
        await runtime.session("refund", tenant="acme").ask("Refund A-7.", sender="ann", approve=defer)
        await runtime.session("restock").ask("Restock.", approve=defer)
        await runtime.session("reminder", tenant="acme").schedule("Open the shop.", at=datetime.now(UTC), sender="ann")


if __name__ == "__main__":
    main(fill, Path(sys.argv[1]).absolute())
