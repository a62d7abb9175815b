"""The Python examples of docs/guides/embedding.md, run as the one module that they make up."""

import runpy
from types import SimpleNamespace

from ethos_runtime.testing import ScriptedModel, call
from tests.support.manual import blocks


async def test_the_examples_do_what_the_guide_says(open_runtime, tmp_path, capsys):
    (tmp_path / "guide.py").write_text("\n".join(blocks("embedding")))
    guide = SimpleNamespace(**runpy.run_path(tmp_path / "guide.py"))

    def repeat(request):
        return request.messages[-1].text

    await guide.main(ScriptedModel(call("stock", sku="A-7"), repeat))
    model = ScriptedModel(call("stock", sku="B-2"), repeat, call("refund", amount=50), repeat)
    model.replies += ['{"sku": "A-7", "count": 2}', repeat]
    session = (await open_runtime(model=model, tools=[guide.stock, guide.refund])).session()
    await guide.stream(session)
    assert capsys.readouterr().out == "12\n3"
    assert (await guide.ask_a_person(session)).text == "Refunded 50"
    assert await guide.take_order(session) == guide.Order("A-7", 2)
    await guide.on_message(session, "hello", "ann")
    assert (await session.messages())[-1].text == "hello"
