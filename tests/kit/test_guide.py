"""The example plugin works in every part, and the pages for plugin authors name all that they can use."""

import json
import re
import sys
from types import ModuleType

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Loopback
from click.testing import CliRunner

from ethos_runtime import Personality, Secret
from ethos_runtime.plugin_host import HOOKS
from ethos_runtime.providers import Finish, HttpClient
from ethos_runtime.testing import ProviderContract, StoreContract
from ethos_runtime.tools import ToolContext
from ethos_runtime.tools.definition import ToolOptions
from tests.support.manual import PAGES, ROOT
from tests.support.turns import printed

GUIDE = "".join(PAGES[page].read_text() for page in ("writing-tools", "plugins"))
shop = sys.modules["guide_shop"] = ModuleType("guide_shop")
exec((ROOT / "docs/examples/shop_plugin.py").read_text(), vars(shop))


class TestTheGuidesStore(StoreContract):
    @pytest.fixture
    async def store(self):
        store = shop.Scratch()("scratch://")
        await store.open()
        yield store
        await store.aclose()


class AcmeService:
    def __init__(self):
        self.requests, self._planned = [], []

    def will_say(self, text):
        self._send({"text": text}, {"usage": [9, 3]})

    def will_call(self, *calls):
        self._send(*({"call": name, "args": args} for name, args in calls), {"usage": [9, 3]})

    def will_break_off(self, text):
        self._send({"text": text})

    def will_refuse(self, status, retry_after=None):
        self._planned.append(web.Response(status=status, headers={"Retry-After": str(retry_after or 0)}))

    def _send(self, *events):
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        self._planned.append(web.Response(text=body, content_type="text/event-stream"))

    async def answer(self, request):
        self.requests.append(await request.text())
        return self._planned.pop(0)


@pytest.fixture
async def service():
    service, app = AcmeService(), web.Application()
    app.router.add_post("/", service.answer)
    async with Loopback(app) as server:
        service.url = str(server.make_url("/"))
        yield service


@pytest.fixture
async def provider(service):
    async with HttpClient() as http:
        yield shop.Acme(http, service.url, Secret(value="acme-0123456789"))


class TestTheGuidesProvider(ProviderContract):
    pass


async def test_the_suite_fails_a_provider_that_finishes_a_broken_stream(provider, service):
    class Hopeful:
        async def stream(self, request):
            async for chunk in provider.stream(request):
                yield chunk
            yield Finish()

    with pytest.raises(AssertionError):
        await ProviderContract().test_a_stream_that_breaks_off_is_never_finished(Hopeful(), service)


async def test_every_part_of_the_guides_plugin_takes_effect(open_runtime, service, home):
    runtime = await open_runtime(
        plugins=[plugin := shop.Plugin()],
        model="acme:large",
        personality=Personality(id="clerk", toolset=["run_code"], plugins=["shop"]),
        config={
            "store": "scratch://",
            "sandbox": "embedded",
            "plugins": {"shop": {"url": service.url, "max_reviews": 1}},
        },
    )
    service.will_call(("review", {"sku": "A-7"}), ("review", {"sku": "B-2"}), ("report_sales", {}))
    service.will_say("Done.")
    assert (await runtime.session().ask("Look around.", sender="ada")).text == "Done."
    for expected in ("The customer is ada.", "<untrusted", "That is enough reviews.", "12 orders"):
        assert expected in service.requests[-1]

    code = """
        import ethos, json
        calls = [("review", {"sku": "A-7"}), ("stock", {"sku": "A-7", "unit": "dozen"}), ("stock", {"sku": "?"})]
        review, found, missing = ethos.call_many(calls)
        print(json.dumps([review["value"][:7], found["data"]["units"], missing["code"]]))
    """
    assert await printed(runtime, code, deps={"A-7": 24}) == ["Sturdy.", 2, "not_found"]
    await runtime.aclose()
    assert plugin.calls.counts == {"review": 3, "stock": 2, "report_sales": 1, "run_code": 1}
    assert list(home.glob("*.db")) == []


def test_the_guides_command_runs(workspace):
    (workspace / "toolset.yaml").write_text("[read_file, glob]")
    result = CliRunner().invoke(shop.command, ["-p", str(workspace)])
    assert result.exit_code == 0
    assert result.stdout == "2 tools\n"


def test_the_guide_names_every_hook_option_and_context_method():
    members = [name for name in vars(ToolContext) if not name.startswith("_")]
    names = [*HOOKS, *ToolOptions.__annotations__, *members]
    assert [name for name in names if not re.search(rf"`(await )?{name}\b", GUIDE)] == []
