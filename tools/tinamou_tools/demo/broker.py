"""An MQTT 3.1.1 broker inside this process, on loopback."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from amqtt.broker import Broker

from tinamou.errors import TinamouError

HOST = "127.0.0.1"
_WAIT_S = 60


@contextmanager
def embedded_broker() -> Iterator[int]:
    """Yields its port."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)  # it warns of every client that leaves
    started: Future[None] = Future()
    stopping = threading.Event()

    async def serve() -> None:
        try:
            plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
            broker = Broker({"listeners": {"default": {"bind": f"{HOST}:{port}"}}, "plugins": plugins})
            await broker.start()
        except Exception as fault:
            started.set_exception(TinamouError(f"The demo's broker did not start ({fault}). Try again."))
            return
        started.set_result(None)
        await asyncio.to_thread(stopping.wait)
        await broker.shutdown()

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    try:
        started.result()
        yield port
    finally:
        stopping.set()
        thread.join(_WAIT_S)
