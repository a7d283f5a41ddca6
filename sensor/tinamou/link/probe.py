"""Whether the broker would take this sensor's messages, asked beside a running daemon."""

from tinamou.link.connection import Broker, Connection, LinkError
from tinamou.link.settings import MqttSettings
from tinamou.report.messages import Check, encode


def probe(settings: MqttSettings, sensor: str) -> str | None:
    """The problem in words, or None. It logs in, and publishes one small message on the topic `check`."""
    topic = settings.topic(sensor, "check")
    try:
        # Some brokers give it the daemon's session despite its own client id. So it has no will, and
        # acknowledges nothing.
        connection = Connection(Broker(settings, sensor), client_id=topic, manual_ack=True)
        connection.publish(topic, encode(Check(sensor=sensor)))
        answer = connection.wait_for(lambda: connection.answers)[0]
        connection.close()
    except LinkError as fault:
        return str(fault)
    if answer.refused:
        return (
            f"The broker {settings.url} refuses this sensor's messages ({answer.reason}). "
            f"Let its user write to {settings.topic(sensor, '#')}."
        )
    return None
