"""What the three stand-ins share: the people, the places, and a record of what the bot did."""

import asyncio
import time
from contextlib import contextmanager
from itertools import count

from aiohttp import TCPConnector, web
from attrs import define, field, frozen

BOT, ANN, BOB, BOSS, OTHER_BOT = 42, 7, 8, 9, 43
NAMES = {BOT: "test_bot", ANN: "Ann", BOB: "Bob", BOSS: "Boss", OTHER_BOT: "other_bot"}
MOST_UPLOAD_BYTES = 100_000


@frozen
class Place:
    """A group, a thread in one, or the private chat of the person with that number."""

    number: int
    thread: int | None = None
    private: bool = False


GROUP, OTHER_GROUP, STRANGERS, MANAGERS = Place(101), Place(102), Place(103), Place(104)
THREAD = Place(101, thread=555)
ANNS_CHAT, BOBS_CHAT = Place(ANN, private=True), Place(BOB, private=True)


@define
class Post:
    """One of the bot's messages, as people see it. `buttons` maps each label to its data. People see no `mark`."""

    id: int
    place: Place
    text: str = ""
    buttons: dict = field(factory=dict)
    edits: int = 0
    mark: str | None = None
    time: float = field(factory=time.time)


@frozen
class Said:
    """A message that the bot was never given, to reply to or to forward."""

    user: int
    text: str
    file: object = None


# What a monitor posts. Each stand-in spreads these over the parts that its service has for alerts.
ALERT = ("Disk almost full", "db-1", "97%", "https://monitor.test/42")


@frozen
class Upload:
    place: Place
    name: str
    data: bytes
    mark: str | None = field(default=None, eq=False)


class Refused(Exception):
    """The real service would not take this request."""


@define
class Trap:
    """Breaks off the next request to post a message or a file whose text or name has these `words`.

    If it `is_taken`, the chat gets the post all the same. The bot gets a server error if it `fails`, or else no answer.
    """

    words: str
    is_taken: bool
    fails: bool
    sprung: asyncio.Event = field(factory=asyncio.Event)


class _BrokenOff(Exception):
    """A request has met this trap."""


class StandIn:
    """A subclass speaks one service's protocol, with the limits and refusals that its documentation states.

    Put "send" or "edit" in `rate_limits` or `outages` to fail the next such call. `too_early` counts the calls that
    came before a rate limit had passed.

    A person acts through `say`, `press`, `reply`, `reply_to_alert`, `forward`, `send_album`, `say_with_link`, `pin` and
    `say_unreadable`, each of which delivers what that service does for the deed. Replies are made in THREAD.
    """

    def __init__(self, tls=None):
        self._tls = tls
        self.uploads, self.whispers, self.pings, self.refused = [], [], [], []
        self.rate_limits, self.outages, self.too_early = [], [], 0
        self.hosted, self.typing = {}, set()
        # The places that the bot may not write in.
        self.closed = []
        # The text of the bot's own message that THREAD hangs from.
        self.opener = ""
        self.listening = asyncio.Event()
        self._trap = None
        self._posts, self._ids, self._limited_until = {}, count(1000), 0

    async def __aenter__(self):
        app = web.Application(client_max_size=1 << 24, middlewares=[self._break_off])
        app.add_routes([*self.routes(), web.get("/{prefix:.*}hosted/{id}", self.serve_file)])
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls).start()
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def trap(self, words, *, is_taken, fails=False):
        """Gives the event that is set once the trap has sprung."""
        self._trap = Trap(words, is_taken, fails)
        return self._trap.sprung

    @contextmanager
    def _taking(self, text):
        trap = self._trap if self._trap and self._trap.words in text else None
        if trap:
            self._trap = None
            if not trap.is_taken:
                raise _BrokenOff(trap)
        yield
        if trap:
            raise _BrokenOff(trap)

    @web.middleware
    async def _break_off(self, request, handler):
        try:
            return await handler(request)
        except _BrokenOff as error:
            (trap,) = error.args
            trap.sprung.set()
            return web.json_response({"ok": False}, status=500) if trap.fails else await asyncio.Future()

    def posts(self, place):
        return [post for post in self._posts.values() if post.place == place]

    def texts(self, place):
        return [post.text for post in self.posts(place)]

    def delete(self, id):
        self.post(id)
        del self._posts[int(id)]

    def post(self, id):
        if int(id) not in self._posts:
            raise Refused("message not found")
        return self._posts[int(id)]

    def write(self, place, text, buttons, id=None, mark=None):
        """Post a message, or with an `id` replace one."""
        if not text.strip():
            raise Refused("message is empty")
        if place in self.closed:
            raise Refused("chat not found")
        post = Post(next(self._ids), place) if id is None else self.post(id)
        with self._taking(text if id is None else ""):
            post.text, post.buttons, post.edits = text.strip(), buttons, post.edits + (id is not None)
            self._posts[post.id], post.mark = post, mark
        return post

    def upload(self, place, name, data, mark=None):
        if len(data) > MOST_UPLOAD_BYTES:
            raise Refused("file is too large")
        with self._taking(name):
            self.uploads.append(Upload(place, name, data, mark))

    def host(self, data):
        self.hosted[id := str(next(self._ids))] = data
        return id

    async def serve_file(self, request):
        data = self.hosted.get(request.match_info["id"])
        return web.Response(status=404) if data is None else web.Response(body=data)

    def trouble(self, kind, wait):
        """429 or 500 if a call of this kind is to fail now."""
        if kind and time.monotonic() < self._limited_until:
            self.too_early += 1
            return 429
        if kind in self.rate_limits:
            self.rate_limits.remove(kind)
            self._limited_until = time.monotonic() + wait - 0.01
            return 429
        if kind in self.outages:
            self.outages.remove(kind)
            return 500
        return None


def confine(urls, setattr=setattr):
    """Stop every request but those to these servers, before any name is looked up. Gives the list of those stopped.

    All three libraries make their requests and open their sockets through aiohttp.
    """
    stopped, connect = [], TCPConnector.connect

    async def connect_if_listed(connector, request, *arguments, **options):
        scheme = "https" if request.is_ssl() else "http"
        if request.proxy or f"{scheme}://{request.url.host}:{request.url.port}" not in urls:
            stopped.append(str(request.url))
            raise AssertionError(f"{request.url} is not a stand-in")
        return await connect(connector, request, *arguments, **options)

    setattr(TCPConnector, "connect", connect_if_listed)
    return stopped
