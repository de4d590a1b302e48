"""Repeats, inside Prefect's server, the requests that lost a race for its database.

SQLite refuses a transaction that reads and then writes if another wrote in between, and Prefect
answers 503: "send it again". Its Python client does so two seconds later; a script just fails.
"""

import asyncio
from dataclasses import dataclass
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

PAUSES = [0.005 * 1.3**attempt for attempt in range(20)]
"""Seconds between attempts, about three in all. After them the client gets the 503."""


@dataclass(frozen=True)
class RetryWhileBusy:
    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:
            return None
        for pause in PAUSES:
            if await self._answers(dict(scope), _replaying(body, receive), send):
                return None
            await asyncio.sleep(pause)
        return await self.app(scope, _replaying(body, receive), send)

    async def _answers(self, scope: Scope, receive: Receive, send: Send) -> bool:
        """Pass on any answer but a 503."""
        busy = False

        async def unless_busy(message: Message) -> None:
            nonlocal busy
            busy = busy or message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE
            if not busy:
                await send(message)

        try:
            await self.app(scope, receive, unless_busy)
        except Exception:  # Starlette raises the cause again after it has answered
            if not busy:
                raise
        return not busy


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
