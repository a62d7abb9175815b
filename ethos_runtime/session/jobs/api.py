"""Adds, lists and cancels jobs. None of it needs a scheduler, or waits for a session."""

import random
import secrets
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from attrs import frozen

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


@frozen(kw_only=True)
class Order:
    """The arguments of `session.schedule`, which are checked here as far as they can be without the settings."""

    text: str | None
    script: str | None
    at: datetime | None
    cron: str | None
    timezone: str | None
    wake: bool
    sender: str | None
    ctx: ToolContext[Any] | None

    def __attrs_post_init__(self) -> None:
        for name in ("text", "script", "cron", "timezone"):
            if not isinstance(value := getattr(self, name), str | None):
                raise wrong_type(name, "a string", value)
        if not isinstance(self.at, datetime | None):
            raise wrong_type("at", "a datetime", self.at)
        if not isinstance(self.ctx, ToolContext | None):
            raise wrong_type("ctx", "the ToolContext of a call", self.ctx)
        check_name("sender", self.sender)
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
    store, settings = services.store, services.config.schedules
    zone = settings.zone(order.timezone)
    if order.at:
        due = times.one_time(order.at, zone)
    else:
        due = times.first_time(order.cron or "", zone, settings.min_interval_s)
    rights = await _rights(services, binding, order)
    # A tool's text came from a model, and has passed `on_call`.
    filtered = order.ctx is None and services.middleware.has("on_message")
    job = StoredJob(
        id=secrets.token_hex(6),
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
    )
    # A job's key is one of the session's numbered places, so processes that add jobs at once cannot pass the limit.
    while True:
        taken = {record.key for record in await all_records(store, RecordKind.JOB, session=binding.session)}
        if len(taken) >= settings.max_per_session:
            raise ConfigError(
                f"The session has {len(taken)} jobs, and the limit is {settings.max_per_session}. "
                "Cancel one, or raise max_per_session under [schedules]."
            )
        places = range(min(settings.max_per_session, len(taken) + 1000))
        key = random.choice([place for place in map(str, places) if place not in taken])
        record = StoredRecord(
            session=binding.session,
            kind=RecordKind.JOB,
            key=key,
            tenant=rights.tenant,
            sender=rights.sender,
            # It may quote whoever steered the turn that made it, so it is erased with that turn.
            turn=scope_of(order.ctx).turn if order.ctx else None,
        )
        if stored := await store.put_record(job.into(record, look_again=due)):
            return job_in(stored)


async def list_jobs(store: Store, *, session: str | None, tenant: str | None) -> list[Job]:
    jobs = [job_in(record) for record in await _records(store, session, tenant)]
    return sorted(jobs, key=lambda job: (job.due is None, job.due or job.created, job.created))


async def cancel_job(store: Store, id: str, *, session: str | None, tenant: str | None) -> bool:
    if not isinstance(id, str):
        raise wrong_type("id", "the `id` of a job, which is a string", id)
    # A delete is lost when a worker has written to the job since it was read.
    while record := next((one for one in await _records(store, session, tenant) if one.data["id"] == id), None):
        if await store.delete_record(record):
            return True
        session = record.session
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
