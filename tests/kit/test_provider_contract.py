import pytest

from ethos_runtime.testing import ProviderContract
from tests.support.model_server import APIS, Call, Fail, ModelServer, Raw, Say, sse


class Service(ModelServer):
    def will_say(self, text):
        self.replies.append(text)

    def will_call(self, *calls):
        self.replies.append(Say(calls=[Call(name, args) for name, args in calls], thinking="Which tool?"))

    def will_break_off(self, text):
        self.replies.append(Raw(sse(self.events(Say(text))[:-2])))

    def will_refuse(self, status, retry_after=None):
        self.replies.append(Fail(status, headers={"Retry-After": str(retry_after)} if retry_after else {}))


class TestOurProviders(ProviderContract):
    @pytest.fixture(params=APIS)
    async def service(self, request):
        async with Service(request.param) as service:
            yield service
        assert service.refusals == []

    @pytest.fixture
    async def provider(self, service, open_runtime):
        runtime = await open_runtime(config={"providers": {"ours": service.endpoint}}, store="memory")
        providers = [one for plugin in runtime.plugins.values() for one in plugin.provides.get("ethos_providers", ())]
        return next(provider for provider in providers if provider.name == "ours")
