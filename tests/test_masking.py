"""No secret gets through in pieces, and no ordinary word is taken for one."""

import random

import pytest

from ethos_runtime import Secret, hookimpl
from ethos_runtime.masking import Masker
from ethos_runtime.providers import TextChunk
from ethos_runtime.store import MemoryStore
from ethos_runtime.testing import ScriptedModel
from tests.support.turns import events_of, of_type

# The end of each is the start of the other, and of itself.
FIRST, SECOND = "a1f09c44d2e8b7a1", "b7a1c3d5e7f9a1f0"
BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\nBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
SHAPES = [
    "sk-" + "Zq9" * 60,
    "ghp_" + "X7y" * 12,
    "AKIA" + "Q7" * 8,
    "sk_live_" + "8Hj" * 8,
    f"-----BEGIN PRIVATE KEY-----\n{BODY}\n-----END PRIVATE KEY-----",
    f"-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,9F\n\n{BODY}\n"
    "-----END RSA PRIVATE KEY-----",
]


def pieces_of(text, rng, longest):
    while text:
        size = rng.randint(1, longest)
        yield text[:size]
        text = text[size:]


@pytest.mark.parametrize("secret", [FIRST, SECOND, *SHAPES], ids=range(8))
async def test_deltas_are_masked_however_a_secret_is_cut(open_runtime, monkeypatch, secret):
    monkeypatch.setenv("ETHOS_SERVER_TOKEN", FIRST)
    monkeypatch.setenv("ETHOS_SERVER_USER_TOKEN", SECOND)
    rng, text = random.Random(7), f"It is {secret}, as asked - so go."
    replies = [[TextChunk(piece) for piece in pieces_of(text, rng, longest)] for longest in (1, 2, 3, 5, 8, 20, 70) * 3]
    runtime = await open_runtime(model=ScriptedModel(*replies), tools=[], store="memory")
    for _ in replies:
        events, _ = await events_of(runtime.session().turn("Hi"))
        assert "".join(event.text for event in of_type(events, "text_delta")) == "It is [masked], as asked - so go."


async def test_a_password_that_is_a_word_spares_ordinary_text_and_the_path(open_runtime, monkeypatch):
    class Stores:
        name = "pg"

        def __call__(self, url):
            return MemoryStore()

    class Plugin:
        @hookimpl
        def ethos_stores(self):
            return [Stores()]

    monkeypatch.setenv("PATH", "/usr/lib/postgresql/bin:/usr/bin:/bin")
    monkeypatch.setenv("PGUSER", "postgres")
    monkeypatch.setenv("PGPASSWORD", "postgres")
    monkeypatch.setenv("DATABASE_URL", url := "pg://postgres:postgres@db/postgres")
    runtime = await open_runtime(model=(model := ScriptedModel("Fine.")), plugins=[Plugin()], store=url)
    await runtime.session().ask(f"Edit postgresql.conf as postgres, with {url} or password=postgres")
    assert model.requests[0].messages[-1].text == (
        "Edit postgresql.conf as postgres, with pg://postgres:[masked]@db/postgres or password=[masked]"
    )
    command = 'echo "$PATH|$PGUSER|$PGPASSWORD|$DATABASE_URL"'
    result = await runtime.call_tool("bash", {"command": command}, approve=lambda call, reason: True)
    assert result.data["stdout"] == "/usr/lib/postgresql/bin:/usr/bin:/bin|postgres||\n"


def test_a_word_is_masked_as_a_credential_in_a_stream_too():
    masker, shown, held = Masker([Secret(value="postgres")]), "", ""
    for character in "postgres: use pg://me:postgres@db, and then postgres does the rest.":
        ready, held = masker.split_stream(held + character)
        shown += ready
    assert shown + held == "postgres: use pg://me:[masked]@db, and then postgres does the rest."


def test_the_quick_tests_pass_nothing_that_the_full_ones_would_mask_or_hold_back():
    secrets = [Secret(value=value) for value in (FIRST, 'pa"ss\\word-1', "ключ-от-двери")]
    quick, full = Masker(secrets), Masker(secrets)
    full._find_hint = lambda text: True
    chance = random.Random(3)
    sources = [*SHAPES, *(secret.value for secret in secrets), 'pa\\"ss\\\\word-1', "plain words - and so on"]
    for _ in range(5000):
        text = "".join(
            chance.choice(("", " ")) + chance.choice(sources)[: chance.choice((1, 2, 3, 5, 9, 60))] for _ in "ab"
        )
        assert quick.split_stream(text) == full.split_stream(text)
        assert quick.mask_event(text) == full.mask_event(text)


def test_a_character_that_is_cut_in_two_is_whole_if_its_first_half_was_held_back():
    masker = Masker([Secret(value="postgres")])
    _, held = masker.split_stream("\ud83d")
    assert masker.mask_event(held + "\ude00") == "😀"
