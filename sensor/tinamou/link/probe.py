"""Tests whether the broker would accept this sensor's messages, without disturbing a running daemon."""

from tinamou.link.connection import Broker, Connection, LinkError
from tinamou.link.settings import MqttSettings
from tinamou.report.messages import Check, encode


def probe_broker(settings: MqttSettings, sensor: str) -> str | None:
    """Log in and publish one small message on the topic `check`. Returns the problem, or None."""
    topic = settings.topic(sensor, "check")
    try:
        # Some brokers give it the daemon's session despite its own client id. So it has no will, and
        # acknowledges nothing, and it ends the session only if it has begun it.
        connection = Connection(Broker(settings, sensor), client_id=topic, manual_ack=True)
        if not connection.may_retain:
            _leave(connection)
            return f"The broker {settings.url} does not retain messages, which a sensor needs. Turn that on."
        # The right to retain can be a separate one. Only under MQTT 5 does the message go away by itself.
        connection.publish(
            topic, encode(Check(sensor=sensor)), retain=settings.version != "3.1.1", expiry_s=1
        )
        answer = connection.wait_for(lambda: connection.answers)[0]
        _leave(connection)
    except LinkError as fault:
        return str(fault)
    if answer.refused:
        return (
            f"The broker {settings.url} refuses this sensor's messages ({answer.reason}). "
            f"Let its user write to {settings.topic(sensor, '#')}, and retain messages there "
            "(on AWS IoT, iot:RetainPublish)."
        )
    return None


def _leave(connection: Connection) -> None:
    if connection.session_resumed:
        connection.close()
    else:
        connection.end_session()
