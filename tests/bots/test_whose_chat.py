"""A chat's session knows its bot, and whether anyone else reads it."""

from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from attrs import evolve

from ethos_runtime import ConfigError
from ethos_runtime.testing import ScriptedModel, call
from tests.support.chat_services.common import GROUP, THREAD


async def test_a_private_note_stays_out_of_a_group_in_which_its_person_writes_first(bot):
    bot.model = ScriptedModel(call("memory_write", content="Is leaving."), "Noted.", "Hi all.", "Hi there.", "Hi you.")
    await bot.start()
    await bot.tell("Remember this.")
    await bot.shows("Noted.")
    for place, answer in ((GROUP, "Hi all."), (THREAD, "Hi there.")):
        await bot.tell("Hello.", place)
        await bot.shows(answer, place)
        assert "Is leaving." not in repr(bot.model.requests[-1])
    await bot.tell("Hello.")
    await bot.shows("Hi you.")
    assert "Is leaving." in bot.model.requests[-1].context


async def test_another_bot_of_the_same_service_needs_a_tenant_of_its_own(bot, monkeypatch):
    def as_another_account():
        connect = (adapter := make_adapter()).connect

        @asynccontextmanager
        async def connect_as_another():
            async with connect():
                adapter.identity = evolve(adapter.identity, id="another")
                yield

        adapter.connect = connect_as_another
        return adapter

    await bot.start()
    await bot.runtime.prune(timedelta(0))
    assert await bot.runtime.sessions() == []
    make_adapter = bot.service.adapter
    monkeypatch.setattr(bot.service, "adapter", as_another_account)
    with pytest.raises(ConfigError, match="Give this one a tenant"):
        await bot.start()
    await bot.start(tenant="shop")
