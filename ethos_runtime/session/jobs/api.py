"""Adds, lists and cancels jobs. None of it needs a scheduler, or waits for a session."""

import asyncio
import random
import re
import secrets
from contextvars import ContextVar
from datetime import datetime
from typing import Any
from weakref import WeakValueDictionary

from attrs import evolve, frozen

from ...checks import check_name, check_session_id, wrong_type
from ...errors import ConfigError
from ...script import RUN_CODE, limits
from ...store import RecordKind, Store, StoredRecord
from ...store.contract import all_records
from ...text import valid_unicode
from ...tools import ToolContext
from ...tools.context import scope_of
from ...tools.middleware import TurnContext
from ..binding import SessionBinding
from ..rights import Rights
from ..turn.services import Services
from . import times
from .job import Job, StoredJob, job_in
from .times import now

# True in the tasks that work for a job's turn.
in_a_firing: ContextVar[bool] = ContextVar("in_a_firing", default=False)
_adding: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


@frozen(kw_only=True)
class Order:
    """The arguments of `session.schedule`, which are checked here as far as they can be without the settings."""

    id: str | None
    text: str | None
    script: str | None
    at: datetime | None
    cron: str | None
    timezone: str | None
    wake: bool
    sender: str | None
    ctx: ToolContext[Any] | None

    def __attrs_post_init__(self) -> None:
        for name in ("id", "text", "script", "cron", "timezone"):
            if not isinstance(value := getattr(self, name), str | None):
                raise wrong_type(name, "a string", value)
        if not isinstance(self.at, datetime | None):
            raise wrong_type("at", "a datetime", self.at)
        if not isinstance(self.ctx, ToolContext | None):
            raise wrong_type("ctx", "the ToolContext of a call", self.ctx)
        check_name("sender", self.sender)
        if self.id is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,63}", self.id):
            raise ConfigError(f"{self.id!r:.80} cannot be a job's id. Use up to 64 letters, digits and any of _.:-")
        if (self.text is None) == (self.script is None):
            raise ConfigError("Give either `text`, a message for the model, or `script`, which is Python source.")
        if (self.at is None) == (self.cron is None):
            raise ConfigError("Give either `at`, for one time, or `cron`, for a job that repeats.")
        if not (self.text or self.script or "").strip():
            raise ConfigError("The job is empty. Give it some text or a script.")
        if self.wake and self.script is None:
            raise ConfigError("`wake` is for a script: a text always goes to the model. Leave it out.")
        if self.at and self.at.utcoffset() is None and self.timezone is None:
            raise ConfigError('`at` has no time zone. Give it one, or add timezone="Europe/Berlin" or the like.')


async def add_job(services: Services, binding: SessionBinding, order: Order) -> Job:
    rights = await _rights(services, binding, order)
    job = await _new_job(services, binding, order, rights)
    record = StoredRecord(
        session=binding.session,
        kind=RecordKind.JOB,
        key=f"id:{job.id}",
        tenant=rights.tenant,
        sender=rights.sender,
        # It may quote whoever steered the turn that made it, so it is erased with that turn.
        turn=scope_of(order.ctx).turn if order.ctx else None,
    )
    # Without it, the calls of one reply would each find the others over the sender's limit.
    async with _adding.setdefault((services.queue, rights.tenant, rights.sender), asyncio.Lock()):
        while not (stored := await _put(services, order, job, record)):
            pass  # another process was first
    return job_in(stored)


async def _new_job(services: Services, binding: SessionBinding, order: Order, rights: Rights) -> StoredJob:
    settings, names = services.config.schedules, services.guard_names
    zone = settings.zone(order.timezone)
    if order.at:
        due = times.one_time(order.at, zone)
    else:
        due = times.first_time(order.cron or "", zone, settings.min_interval_s)
    # A tool's text came from a model, and has passed `on_call`.
    filtered = order.ctx is None and services.middleware.has("on_message")
    return StoredJob(
        id=order.id or secrets.token_hex(6),
        rights=rights.to_json(),
        text=order.text and await _text(order.text, services, order, binding, filtered=filtered),
        filtered=filtered,
        labels=scope_of(order.ctx).labels.all() if order.ctx else {},
        script=order.script and _script(order.script, services, order, rights),
        wake=bool(order.wake),
        cron=order.cron and " ".join(order.cron.split()),
        timezone=str(zone),
        created=now(),
        due=due,
        bot=binding.bot,
        guards=tuple(sorted(names.after_the_message if filtered and order.text else names.all)),
    )


async def _put(services: Services, order: Order, job: StoredJob, record: StoredRecord) -> StoredRecord | None:
    store, settings = services.store, services.config.schedules
    others = await all_records(store, RecordKind.JOB, session=record.session)
    earlier = next((one for one in others if one.data["id"] == job.id), None)
    if earlier and earlier.sender != record.sender:
        raise ConfigError(f"The session has another sender's job with the id {job.id!r}. Give another id.")
    if earlier and _is_the_same(kept := StoredJob.of(earlier), job):
        kept = evolve(kept, rights=job.rights, guards=job.guards, labels=kept.labels | job.labels)
        return await store.put_record(kept.into(earlier, look_again=earlier.due or now()))
    assert job.due
    if order.at:
        times.check_not_passed(job.due, settings.zone(job.timezone))
    if earlier:
        return await store.put_record(job.into(evolve(earlier, turn=record.turn), look_again=job.due))
    await _check_limits(services, record, len(others) + 1, adding=1)
    if order.id is None:
        # The key is one of the session's numbered places, so that processes which add at once can fill them all.
        places = set(map(str, range(min(settings.max_per_session, len(others) + 1000))))
        record = evolve(record, key=random.choice(list(places.difference(one.key for one in others))))
    if stored := await store.put_record(job.into(record, look_again=job.due)):
        try:
            await _check_limits(services, record, len(await all_records(store, record.kind, session=record.session)))
        except ConfigError:  # another process has added one meanwhile
            await cancel_job(store, job.id, session=record.session, tenant=None)
            raise
    return stored


def _is_the_same(kept: StoredJob, job: StoredJob) -> bool:
    def facts(one: StoredJob) -> tuple[object, ...]:
        at = None if one.cron else one.due or (one.last and one.last.due)
        return one.text, one.script, one.wake, one.cron, at, one.timezone

    return facts(kept) == facts(job)


async def _check_limits(services: Services, record: StoredRecord, in_session: int, adding: int = 0) -> None:
    settings = services.config.schedules
    if in_session > (most := settings.max_per_session):
        raise ConfigError(
            f"The session has {in_session - 1} jobs, and the limit is {most}. "
            "Cancel one, or raise max_per_session under [schedules]."
        )
    if record.sender is None:
        return
    theirs = await all_records(services.store, RecordKind.JOB, tenant=record.tenant, sender=record.sender)
    count = adding + sum(one.tenant == record.tenant and one.data["due"] is not None for one in theirs)
    if count > (most := settings.max_per_sender):
        raise ConfigError(
            f"The sender has {count - 1} jobs in all their sessions, and the limit is {most}. "
            "Cancel one, or raise max_per_sender under [schedules]."
        )


async def list_jobs(store: Store, *, session: str | None, tenant: str | None) -> list[Job]:
    jobs = [job_in(record) for record in await _records(store, session, tenant)]
    return sorted(jobs, key=lambda job: (job.due is None, job.due or job.created, job.created))


async def cancel_job(store: Store, id: str, *, session: str | None, tenant: str | None) -> bool:
    if not isinstance(id, str):
        raise wrong_type("id", "the `id` of a job, which is a string", id)
    # A delete is lost when a worker has written to the job since it was read.
    while found := [one for one in await _records(store, session, tenant) if one.data["id"] == id]:
        if len(found) > 1:
            raise ConfigError(f"{len(found)} sessions have a job {id!r}. Say which, with `session=` or --session.")
        if await store.delete_record(found[0]):
            return True
        session = found[0].session
    return False


async def _records(store: Store, session: str | None, tenant: str | None) -> list[StoredRecord]:
    if session is not None:
        check_session_id(session)
    check_name("tenant", tenant)
    return await all_records(store, RecordKind.JOB, session=session, tenant=tenant)


async def _rights(services: Services, binding: SessionBinding, order: Order) -> Rights:
    """Those of the calling turn if a tool makes the job, and otherwise those that a turn would have now."""
    if order.ctx is None:
        personality = services.personalities.get(binding.personality)
        policy = await services.policies.derive(personality, binding.workspace)
        return Rights.under(policy, personality, binding.workspace, tenant=binding.tenant, sender=order.sender)
    scope = scope_of(order.ctx)
    if scope.session != binding.session or order.sender is not None:
        raise ConfigError("With `ctx`, a job has the call's own session and sender. Use ctx.session, and no `sender`.")
    if order.ctx.parent_id or scope.depth:
        raise ConfigError("A script or a delegated task cannot make a job. Leave that to the turn that started it.")
    if in_a_firing.get():
        raise ConfigError("A job's turn cannot make jobs, or they could multiply unwatched. Ask the user to make it.")
    return Rights.of(scope)


async def _text(text: str, services: Services, order: Order, binding: SessionBinding, *, filtered: bool) -> str:
    _check_length(text, min(services.config.sessions.max_message_chars, limits.MAX_CODE_CHARS))
    if filtered:
        context = TurnContext(session=binding.session, turn="", sender=order.sender, tenant=binding.tenant, deps=None)
        if not (text := await services.middleware.on_message(context, text)).strip():
            raise ConfigError("Middleware left nothing of the job's text, so no job was made. Give other text.")
    return _masked(valid_unicode(text), services, order)


def _script(script: str, services: Services, order: Order, rights: Rights) -> str:
    if RUN_CODE not in rights.rules.tools:
        raise ConfigError(f"A script needs run_code, which the personality {rights.personality} lacks. Add it there.")
    _check_length(script, limits.MAX_CODE_CHARS)
    script = valid_unicode(script)
    if _masked(script, services, order) != script:
        raise ConfigError(
            "The script holds a secret, which cannot be stored. Leave it to a tool that the script calls."
        )
    return script


def _masked(text: str, services: Services, order: Order) -> str:
    return (order.ctx or services.masker).mask(text)


def _check_length(content: str, most: int) -> None:
    if len(content) > most:
        raise ConfigError(f"The job has {len(content):,} characters, and the limit is {most:,}. Shorten it.")
