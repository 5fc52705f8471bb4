"""What workers ask of the driver's process itself, and the scheduler never hears of."""

from collections.abc import Callable, Iterable

from mapfold.backends.messages import Asked, Logged, frame
from mapfold.protocol import Event
from mapfold.shipping.snapshot import answer


def serve(news: Iterable[Event | Asked | Logged], reply: Callable[[str, list[bytes]], object]) -> list[Event]:
    """Gives the events among the news. `reply` sends a worker its answer."""
    events = []
    for message in news:
        if isinstance(message, Asked):
            reply(message.worker, frame(answer(message.lookup)))
        elif isinstance(message, Logged):
            from mapfold.backends import log_forwarding  # only a program that uses `logging` pays for it

            log_forwarding.deliver(message)
        else:
            events.append(message)
    return events
