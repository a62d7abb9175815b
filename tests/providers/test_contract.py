"""The bundled providers pass the suite that plugin authors are given."""

import pytest

from ethos_runtime.testing.provider_contract import ProviderContract
from tests.support.model_server import Call, Fail, Raw, Say, provider_of, sse


class Service:
    def __init__(self, server):
        self.server, self.requests, self._plan = server, server.requests, server.replies.append

    def will_say(self, text):
        self._plan(text)

    def will_call(self, *calls):
        self._plan(Say(calls=[Call(*call) for call in calls]))

    def will_break_off(self, text):
        self._plan(Raw(sse(self.server.events(Say(text))[:-2])))

    def will_refuse(self, status, retry_after=None):
        self._plan(Fail(status, headers={"Retry-After": str(retry_after)} if retry_after else {}))


class TestBundledProviders(ProviderContract):
    @pytest.fixture
    async def service(self, api, serve):
        return Service(await serve(api))

    @pytest.fixture
    async def provider(self, service, open_runtime):
        runtime = await open_runtime(config={"providers": {"main": service.server.endpoint}}, store="memory")
        return provider_of(runtime, "main")
