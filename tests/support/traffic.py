"""A seeded month of a support bot's traffic, written straight into a store."""

import random
from datetime import UTC, datetime, timedelta

from attrs import evolve

from ethos_runtime.events import MessageEvent, ToolEnd, ToolStart, TurnEnd, TurnStart, UsageEvent
from ethos_runtime.store import Batch

TURNS_A_SESSION = 4
# Each has 1, 9 and 90 in 100 of the sessions.
TENANTS = ["initech"] + ["globex"] * 9 + ["acme"] * 90
_TOOLS = {"find_order": 40, "search_help": 300, "refund": 1200, "track_parcel": 2500}
_QUESTIONS = [
    "Where is my order A-{}?",
    "I want a refund for A-{}, it arrived broken.",
    "Can I change the address on A-{}?",
]
_ENDS = {
    ("completed", None, None): 940,
    ("failed", "provider", "The model service is overloaded."): 28,
    ("halted", "step_limit", "Stopped: hit 100-step limit."): 14,
    ("halted", "guard", "Stopped: the same call failed five times."): 6,
    ("cancelled", "cancelled", "The turn was cancelled."): 12,
}


async def fill(store, turns, *, days=30):
    rng, sessions = random.Random(1), turns // TURNS_A_SESSION
    first = datetime.now(UTC) - timedelta(days=days, hours=1)
    for number, share in enumerate(sorted(rng.random() ** 0.7 for _ in range(sessions))):
        tenant, events = TENANTS[number % 100], []
        head = {"session": f"{tenant}:chat:{number}", "tenant": tenant}
        for place in range(TURNS_A_SESSION):
            time = first + timedelta(days=days * share, minutes=place)
            events += _turn(rng, time, head | {"turn": f"turn_{rng.getrandbits(64):016x}"})
        lease = await store.acquire(head["session"], tenant=tenant)
        await store.append(lease, Batch(events=[evolve(event, seq=seq) for seq, event in enumerate(events, 1)]))
        await store.release(lease)


def _turn(rng, time, head):
    def after(milliseconds):
        nonlocal time
        time += timedelta(milliseconds=milliseconds)
        return head | {"time": time}

    def request():
        tokens, took = rng.randrange(2000, 9000), rng.uniform(600, 2400)
        used = {"input_tokens": tokens, "output_tokens": 120, "cache_read_tokens": 1500, "cost_usd": tokens * price}
        return UsageEvent(model=model, duration_ms=took, **used, **after(took))

    personality, model, price = rng.choice([("triage", "openai:small", 4e-7), ("billing", "anthropic:large", 3e-6)])
    order, tool = rng.randrange(1000, 9999), rng.choice(list(_TOOLS))
    question, answer = rng.choice(_QUESTIONS).format(order), f"Order **A-{order}** left our warehouse on Monday."
    took, ok = rng.expovariate(1 / _TOOLS[tool]), rng.random() > 0.03
    ((status, cause, reason),) = rng.choices(list(_ENDS), _ENDS.values())
    call = {"call_id": head["turn"], "tool": tool}
    return [
        TurnStart(text=question, personality=personality, model=model, metadata={"prompt": "v7"}, **after(0)),
        request(),
        ToolStart(args={"order": f"A-{order}"}, **call, **after(1)),
        ToolEnd(ok=ok, code=None if ok else "timeout", duration_ms=took, result="Shipped.", **call, **after(took)),
        request(),
        MessageEvent(text=answer, final=True, **after(1)),
        TurnEnd(status=status, cause=cause, reason=reason, text="" if cause else answer, **after(1)),
    ]
