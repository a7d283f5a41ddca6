"""A real Mosquitto on loopback, and a subscriber that keeps what it hears.

with Mosquitto(tmp_path) as broker, broker.subscribe() as heard:
    ...  # point a sensor at broker.url
    windows = heard.wait_for("scores", count=3)
"""

import getpass
import json
import select
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress

import paho.mqtt.client as mqtt

from rigs.needs import program

_reserved = []


def wait_until(condition, what="the condition", timeout_s=90):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def free_port():
    """It stays bound without listening, so a server can take it, and a parallel test is never given it."""
    _reserved.append(holder := socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


class Mosquitto:
    """`port` is the sensor's listener, with any `users`, `acl` and `tls`. `staff_port` is open and plain.

    `lines` go into the configuration as they are. `tls` is a `Certificates`.
    """

    def __init__(self, folder, *lines, users=None, acl=None, tls=None):
        self.folder = folder / "mosquitto"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port, self.staff_port = free_port(), free_port()
        self.url = f"mqtts://localhost:{self.port}" if tls else f"mqtt://127.0.0.1:{self.port}"
        self.process = None
        self._head = [
            "per_listener_settings true",
            f"user {getpass.getuser()}",
            "max_queued_messages 0",
            "set_tcp_nodelay true",
            f"listener {self.staff_port} 127.0.0.1",
            "allow_anonymous true",
            f"listener {self.port} 127.0.0.1",
            f"allow_anonymous {'false' if users else 'true'}",
        ]
        if users:
            passwords = self.folder / "passwords"
            passwords.write_text("".join(f"{name}:{word}\n" for name, word in users.items()))
            subprocess.run([program("mosquitto_passwd"), "-U", passwords], check=True)
            self._head.append(f"password_file {passwords}")
        if acl is not None:
            self.set_acl(acl)
            self._head.append(f"acl_file {self.folder / 'acl'}")
        if tls:
            self._head += [f"cafile {tls.ca}", f"certfile {tls.server}", f"keyfile {tls.server_key}"]
        self.configure(*lines)

    def configure(self, *lines):
        """Replace the extra lines, for the next start."""
        (self.folder / "mosquitto.conf").write_text("\n".join([*self._head, *lines, ""]))

    def set_acl(self, text):
        (self.folder / "acl").write_text(text + "\n")
        if self.process:
            self.process.send_signal(signal.SIGHUP)

    def start(self):
        with (self.folder / "log").open("a") as log:
            command = [program("mosquitto"), "-c", self.folder / "mosquitto.conf"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(self._listens, "Mosquitto to listen")

    def _listens(self):
        assert self.process.poll() is None, self.log
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0  # the last to open

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def subscribe(self, topic="#"):
        return Subscriber(self.staff_port, topic)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


class Subscriber:
    """Subscribed when the constructor returns, and again after each outage. `messages` are paho's."""

    def __init__(self, port, topic="#"):
        self.messages = []
        self.subscribed = threading.Event()
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
        self.client.on_connect = lambda client, *_: client.subscribe(topic, qos=1)
        self.client.on_subscribe = lambda *_: self.subscribed.set()
        self.client.on_disconnect = lambda *_: self.subscribed.clear()
        self.client.on_message = lambda _, __, message: self.messages.append(message)
        self.client.reconnect_delay_set(0.1, 0.5)
        self.client.connect("127.0.0.1", port)
        self.client.loop_start()
        assert self.subscribed.wait(60), "the broker did not confirm the subscription"

    def raw(self, kind):
        """The messages on `<prefix>/<sensor>/<kind>` and below it."""
        return [message for message in list(self.messages) if message.topic.split("/")[2:3] == [kind]]

    def json(self, kind):
        return [json.loads(message.payload) for message in self.raw(kind)]

    def wait_for(self, kind, count=1, where=lambda message: True, timeout_s=90):
        """The JSON messages of a kind that meet `where`, once there are `count` of them."""

        def enough():
            found = list(filter(where, self.json(kind)))
            return found if len(found) >= count else None

        return wait_until(enough, f"{count} {kind} message(s)", timeout_s)

    def publish(self, topic, payload, retain=False):
        payload = payload if isinstance(payload, bytes) else json.dumps(payload)
        self.client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(60)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class HostedBroker:
    """A relay on loopback that gives Mosquitto the limits of a hosted broker. It speaks plain MQTT 5.

    `session_s` is the session expiry that it grants. Mosquitto then starts a new session at each connection.
    With `exact_retained`, a wildcard subscription gets no retained messages. Past `per_s` publishes a
    second, it answers "quota exceeded". Without `may_retain`, a retained publish is "not authorized".
    """

    def __init__(self, broker, session_s=None, exact_retained=False, per_s=None, may_retain=True):
        self._port, self._session_s, self._exact_retained = broker.port, session_s, exact_retained
        self._per_s, self._may_retain = per_s, may_retain
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url, self.refused = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}", 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, client):
        published_s = []
        with (
            client,
            suppress(OSError, EOFError),
            socket.create_connection(("127.0.0.1", self._port)) as broker,
        ):
            while True:
                source = select.select([client, broker], [], [])[0][0]
                first, body = _read_packet(source)
                if source is broker:
                    client.sendall(_packet(first, self._from_broker(first, body)))
                elif first >> 4 == 3 and (code := self._refusal(first, published_s)):
                    self.refused += 1
                    mid_at = 2 + int.from_bytes(body[:2])
                    client.sendall(_packet(0x40, body[mid_at : mid_at + 2] + bytes([code])))
                else:
                    broker.sendall(_packet(first, self._from_client(first, body)))

    def _refusal(self, first, published_s):
        if first & 1 and not self._may_retain:
            return 135
        if self._per_s and sum(at_s > time.monotonic() - 1 for at_s in published_s) >= self._per_s:
            return 151
        published_s.append(time.monotonic())
        return 0

    def _from_client(self, first, body):
        if first >> 4 == 1 and self._session_s:
            body[7] |= 2  # CONNECT's flag for a clean start
        if first >> 4 == 8 and self._exact_retained:
            at = 3  # SUBSCRIBE's filters, each with a byte of options, follow the id and the empty properties
            while at < len(body):
                options_at = at + 2 + int.from_bytes(body[at : at + 2])
                if {*b"+#"} & {*body[at + 2 : options_at]}:
                    body[options_at] = body[options_at] & 0x0F | 0x20  # send no retained messages
                at = options_at + 1
        return body

    def _from_broker(self, first, body):
        if first >> 4 == 2 and self._session_s:  # CONNACK gets one more property
            body[2] += 5
            body += b"\x11" + self._session_s.to_bytes(4)
        return body

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def _read_packet(source):
    def read(count):
        data = bytearray()
        while len(data) < count:
            if not (more := source.recv(count - len(data))):
                raise EOFError
            data += more
        return data

    first, length = read(1)[0], 0
    for shift in range(0, 28, 7):
        length |= ((digit := read(1)[0]) & 127) << shift
        if digit < 128:
            break
    return first, read(length)


def _packet(first, body):
    head, length = bytearray([first]), len(body)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes(head + bytes([length]) + body)


class Certificates:
    """An authority, a certificate for `localhost` and one for a client. `start` is as 20900101000000Z."""

    def __init__(self, folder, start="20200101000000Z"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "index").touch()
        (folder / "ca.cnf").write_text(
            "[ca]\ndefault_ca=own\n[own]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\n"
            "default_md=sha256\npolicy=any\n[any]\ncommonName=supplied\n"
            "[root]\nbasicConstraints=critical,CA:true\nkeyUsage=critical,keyCertSign\n"
            "subjectKeyIdentifier=hash\n"
            "[leaf]\nsubjectAltName=DNS:localhost\nauthorityKeyIdentifier=keyid\n"
        )
        for name in ("ca", "server", "client"):
            signer = "-selfsign -extensions root" if name == "ca" else "-cert ca.pem -extensions leaf"
            for command in (
                f"req -new -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.csr",
                f"ca -batch -notext -config ca.cnf -keyfile ca.key {signer} -in {name}.csr -out {name}.pem "
                f"-startdate {start} -enddate 20990101000000Z",
            ):
                subprocess.run(
                    [program("openssl"), *command.split()], cwd=folder, check=True, capture_output=True
                )
        self.ca = folder / "ca.pem"
        self.server, self.server_key = folder / "server.pem", folder / "server.key"
        self.client, self.client_key = folder / "client.pem", folder / "client.key"
