"""Routes for scheduled jobs."""

import msgspec
from aiohttp import web

from ...session.jobs.job import Job
from ...store.contract import WrongTenant
from .. import shapes
from ..api import Api
from ..call import Call, respond, respond_with_list
from ..refusal import Refusal


async def add_job(api: Api, call: Call) -> web.Response:
    """Schedule a message or a script."""
    body = await call.body(shapes.JobBody)
    if body.script is not None:  # it calls tools with no model, and so no instructions, in between
        call.require("internal", "A script")
    tenant = await api.tenant_of(call, body.tenant)
    session, _ = await api.session_for_turn(call, personality=body.personality, tenant=tenant)
    try:
        job = await session.schedule(
            body.text,
            id=body.id,
            script=body.script,
            at=body.at,
            cron=body.cron,
            timezone=body.timezone,
            wake=body.wake,
            sender=body.sender,
        )
    except WrongTenant as error:
        raise Refusal(400, str(error)) from None  # a session that has only jobs, or was deleted, still has its tenant
    return respond(_shown(api, call, job))


async def list_jobs(api: Api, call: Call) -> web.StreamResponse:
    """List jobs, soonest first."""
    tenant = call.tenancy.choose(call.query(shapes.TenantQuery).tenant)
    jobs = await api.runtime.schedules(session=await api.session_filter(call), tenant=tenant)
    return await respond_with_list(call, "jobs", (_shown(api, call, job) for job in jobs))


async def cancel_job(api: Api, call: Call) -> web.Response:
    """Cancel a job."""
    # The host may have made the job under the plain id, in a session that has no turn yet and so cannot be looked up.
    for session in dict.fromkeys([(await api.session(call)).id, call.path["session"]]):
        if await api.runtime.cancel_schedule(call.path["job"], session=session, tenant=call.tenancy.tenant):
            return respond(shapes.Ok())
    raise Refusal(404, "This session has no such job. It may have run, or have been cancelled.")


def _shown(api: Api, call: Call, job: Job) -> shapes.Job:
    own = {"session": call.tenancy.name_of(job.session), "fires_here": api.runtime.will_fire(job)}
    return msgspec.convert(job.to_json() | own, shapes.Job)
