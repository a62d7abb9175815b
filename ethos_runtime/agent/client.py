"""The one path that every model request takes: cost cap, middleware, watchers, retries, usage."""

import asyncio
import logging
import random
from collections.abc import Sequence
from functools import partial
from typing import Any

from attrs import evolve
from msgspec import Struct, field

from ..errors import Halt
from ..eventlog.journal import Journal
from ..events import Notice, TextDelta, UsageEvent
from ..providers import Message, Provider, ProviderError, Request, ToolSpec, Usage
from ..providers.models import Model, Models
from ..providers.settings import RetrySettings
from ..text import clip
from ..tools.scope import Scope
from ..tools.watchers import Watchers
from .cut_prompts import OUTAGES, why_cut
from .history import History
from .model_view import for_other_model, without_images, without_pdfs
from .reply import Reply
from .requests import RequestRecorder
from .spending import Spending
from .stream import Timing, stream_into

_NO_IMAGES = "[An image was left out: this model takes none.]"
log = logging.getLogger("ethos_runtime")


class Fallbacks(Struct):
    """The models that one request may still turn to, and whether it has turned to any."""

    names: list[str]
    begun: bool = False


class ModelClient(Struct, kw_only=True):
    """Makes the requests of one turn, those for summaries and for tools included.

    Each request that is sent is a step, from 1. The tries of one request share its step.
    """

    scope: Scope
    models: Models
    watchers: Watchers
    journal: Journal
    spending: Spending
    # That of the model which the turn began with.
    provider: Provider
    # None if requests are not recorded.
    recorder: RequestRecorder | None
    _step: int = 0
    # The models that the turn has fallen back from. Middleware cannot send a request to one of them again.
    _down: set[str | None] = set()
    # Of the try that failed last: its step, and whether the user saw any of its text.
    _failed_step: int = 0
    _shown: bool = False
    # The model and the tools of the last request from which none had to be left out.
    _all_usable: tuple[object, ...] = ()
    # A tool's requests run side by side, and are recorded in the order of their steps.
    _recording: asyncio.Lock = field(default_factory=asyncio.Lock)

    def request(
        self,
        model: Model,
        messages: Sequence[Message],
        instructions: str,
        context: str = "",
        tools: Sequence[ToolSpec] = (),
    ) -> Request:
        return Request(
            model=model.name,
            messages=messages,
            instructions=instructions,
            context=context,
            tools=tools,
            settings=model.settings,
            session=self.scope.session,
        )

    async def ask(self, model: Model, request: Request, history: History | None = None) -> Reply:
        """One whole reply, after as many tries as can help. Raises ProviderError, or Halt if a guard objects.

        A reply that is to join `history` is streamed to the user. Any other is not shown.
        """
        self.spending.check()
        built = request
        if self.scope.middleware.has("on_request"):
            model, request = await self._through_middleware(model, request, history)
        self.spending.check_price(model)
        request = self._fitted(request, model, history)
        for objection in await self.watchers.consult(self.scope, "before_request", request):
            raise Halt(objection.verdict.reason)
        async with self._recording:
            if self.recorder:
                await self.recorder.record(request, built, is_aside=history is None)
            step = self._step = self._step + 1
        reply = await self._try_until_whole(model, request, history, step)
        if history and self.scope.middleware.has("on_answer") and reply.text:
            reply.replace_text(await self.scope.middleware.on_answer(self.scope.context, reply.text))
            if reply.text:
                self.journal.emit_delta(TextDelta, self.scope.masker.mask_event(reply.text))
        return reply

    def fallbacks_for(self, model: Model) -> Fallbacks:
        return Fallbacks([name for name in dict.fromkeys(self.models.fallbacks) if name != model.id])

    def fall_back(self, error: ProviderError, fallbacks: Fallbacks) -> Model:
        """The model to ask next. Raises the error if there is none, or if another model would fail as well."""
        # A fallback that lacks its key, or refuses the request, must not hide the ones after it.
        unusable = fallbacks.begun and error.kind != "overflow"
        if not (fallbacks.names and (error.retryable or error.kind in OUTAGES or unusable)):
            self.journal.emit(
                Notice, kind="request_failed", message=str(error), audience="dashboard", **self._facts(error)
            )
            raise error
        fallbacks.begun = True
        self._down.add(error.model)
        model = self.models.resolve_in_turn(fallbacks.names.pop(0), self.provider)
        self._announce("fallback", f"Switching from {error.model} to {model.id}.", error, next_model=model.id)
        return model

    async def _through_middleware(self, model: Model, built: Request, history: History | None) -> tuple[Model, Request]:
        """The model to ask, and what to ask it."""
        # The lists are copies, so that a middleware which changes one in place changes only this request.
        request = evolve(built, messages=list(built.messages), tools=list(built.tools))
        request = await self.scope.middleware.on_request(self.scope.context, request)
        if added := [tool.name for tool in request.tools if tool.name not in self.scope.policy.tools]:
            message = f"Middleware offered tools that the policy does not allow: {', '.join(added)}. They are left out."
            self.journal.emit(Notice, kind="tools", message=message, audience="dashboard")
            request = evolve(request, tools=[tool for tool in request.tools if tool.name not in added])
        if request.model == model.name:
            return model, request

        routed = self.models.resolve_in_turn(request.model, self.provider)
        if routed.id in self._down or routed.id == model.id:
            return model, evolve(request, model=model.name)
        if history and request.messages == built.messages:  # the other model gets its own reasoning back
            messages = history.view.for_model(routed.id)
        else:
            messages = for_other_model(request.messages, routed.id)
        settings = routed.settings if request.settings == built.settings else request.settings
        return routed, evolve(request, model=routed.name, messages=messages, settings=settings)

    def _fitted(self, request: Request, model: Model, history: History | None) -> Request:
        """The request without the tools, the images and the PDFs that this model cannot take."""
        if self._all_usable != (offer := (model.id, *request.tools)):
            if (tools := offered_tools(model, request.tools, self.journal)) is request.tools:
                self._all_usable = offer
            else:
                request = evolve(request, tools=tools)
        if not model.settings.images:
            request = evolve(request, messages=[without_images(message, _NO_IMAGES) for message in request.messages])
        elif history and history.view.pdf_count and not model.takes_pdfs:
            request = evolve(request, messages=[without_pdfs(message) for message in request.messages])
        return request

    async def _try_until_whole(self, model: Model, request: Request, history: History | None, step: int) -> Reply:
        attempt = 1
        while True:
            try:
                return await self._try(model, request, history, step)
            except ProviderError as error:
                error.model = model.id
                if (delay := _delay(error, attempt, self.models.retries)) is None:
                    raise
                self._announce("retry", f"Trying again in {delay:.1f} s.", error, retry_in_s=round(delay, 3))
            await asyncio.sleep(delay)
            attempt += 1

    async def _try(self, model: Model, request: Request, history: History | None, step: int) -> Reply:
        show = self.journal.emit_delta if history and not self.scope.middleware.has("on_answer") else None
        reply = Reply(model, self.scope.masker, show, history.may_have_call if history else lambda _: False)
        timing = Timing()
        try:
            await stream_into(reply, request, self.models.retries.stall_timeout_s, timing)
        except BaseException:
            self._failed_step, self._shown = step, reply.shown
            if reply.usage != Usage():  # the service charges for a failed or cancelled try too
                self._count(reply, timing, step)
            raise
        self._count(reply, timing, step)
        sent_as_it_is = None if self.scope.middleware.has("on_request") else history
        try:
            why = await why_cut(request, reply, self.journal, sent_as_it_is, partial(self._tokens_in, model, step))
        except ProviderError:
            self._failed_step, self._shown = step, reply.shown
            raise
        if why:
            self._failed_step, self._shown = step, False
            if reply.shown:
                message = "The server cut the prompt, so that answer is withdrawn."
                self.journal.emit(Notice, kind="retry", message=message, step=step, model=model.id)
            raise ProviderError("overflow", message=why)
        return reply

    async def _tokens_in(self, model: Model, step: int, request: Request) -> int:
        """A try whose reply is dropped. It is paid for like any other."""
        reply, timing = Reply(model, self.scope.masker, None, lambda _: False), Timing()
        try:
            await stream_into(reply, request, self.models.retries.stall_timeout_s, timing)
        finally:
            if reply.usage != Usage():
                self._count(reply, timing, step)
        return reply.usage.input_tokens

    def _announce(self, kind: str, message: str, error: ProviderError, **next_try: Any) -> None:
        """Whoever saw the failed try's text must be told that it is starting over."""
        facts = self._facts(error) | next_try
        if self._shown:
            log.warning("%s %s", self.scope.masker.mask(str(error)), message)
            told = f"The model's service failed. {message} The answer starts again."
            self.journal.emit(Notice, kind=kind, message=told, audience="user", **facts)
        else:
            self.journal.emit(Notice, kind=kind, message=f"{error} {message}", audience="dashboard", **facts)

    def _facts(self, error: ProviderError) -> dict[str, Any]:
        """The fields of a notice that tell a program which request failed, and how."""
        return {"step": self._failed_step, "model": error.model, "http_status": error.http_status}

    def _count(self, reply: Reply, timing: Timing, step: int) -> None:
        usage = reply.usage
        self.journal.emit(
            UsageEvent,
            model=reply.model.id,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            cost_usd=usage.cost_usd,
            duration_ms=timing.elapsed_ms(),
            step=step,
            finish_reason=reply.finish,
            first_token_ms=timing.first_token_ms,
        )
        self.spending.add(usage, reply.model)


def _delay(error: ProviderError, attempt: int, settings: RetrySettings) -> float | None:
    """How long to wait before the next try, or None when there is to be none."""
    if not error.retryable or attempt >= settings.attempts:
        return None
    if error.retry_after is not None:
        return error.retry_after if error.retry_after <= settings.max_delay_s else None
    return min(settings.first_delay_s * 2.0 ** min(attempt - 1, 30), settings.max_delay_s) * random.uniform(0.75, 1)


def offered_tools(model: Model, tools: Sequence[ToolSpec], journal: Journal) -> Sequence[ToolSpec]:
    check = getattr(model.provider, "unusable_tools", None)
    reasons: dict[str, str] = check(model.name, tools) if check and tools else {}
    if not reasons:
        return tools
    lists = [
        f"{clip(', '.join(name for name in reasons if reasons[name] == reason), 2000)} ({reason})"
        for reason in dict.fromkeys(reasons.values())
    ]
    message = (
        f"{model.id} is not offered {len(reasons)} of the tools: {'; '.join(lists)}. Narrow the toolset to choose."
    )
    if journal.state.get("tools_left_out") != message:
        journal.emit(Notice, kind="tools", message=message)
        journal.remember(tools_left_out=message)
    return [tool for tool in tools if tool.name not in reasons]
