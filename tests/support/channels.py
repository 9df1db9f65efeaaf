"""Receivers for MQTT and webhooks, on loopback."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator.notifications.notifier import Notifier
from tests.support.servers import is_port_listening, start_subprocess, wait_until

HEARTBEAT_FIELDS = {"blind_cameras": 3}


@contextmanager
def start_mqtt_broker(program, directory, port, extra_config=""):
    """Yield a mosquitto process on `port`, with its files in `directory` and `extra_config` in its settings."""
    settings = f"listener {port} 127.0.0.1\nallow_anonymous true\nuser root\npersistence true\n"
    (directory / "mosquitto.conf").write_text(f"{settings}persistence_location {directory}/\n{extra_config}\n")
    with start_subprocess(program("mosquitto"), "-c", directory / "mosquitto.conf") as process:
        wait_until(lambda: is_port_listening(port))
        yield process
        process.terminate()  # On SIGTERM it persists its subscribers' sessions.
        process.wait()


@contextmanager
def start_mqtt_subscriber(port):
    """Yield a list that receives the (topic, payload) of every message on the broker at `port`."""
    messages = []
    subscribed_event = threading.Event()
    client = Client(CallbackAPIVersion.VERSION2, "control-room", clean_session=False)
    client.on_message = lambda _client, _data, message: messages.append((message.topic, message.payload.decode()))
    client.on_subscribe = lambda *_: subscribed_event.set()
    client.reconnect_delay_set(1, 1)
    client.connect("127.0.0.1", port)
    client.subscribe("#", qos=1)
    client.loop_start()
    assert subscribed_event.wait(10)
    try:
        yield messages
    finally:
        client.loop_stop()


@contextmanager
def start_webhook_server(port, get_status_code=lambda headers, body: 204, tls=None):
    """Yield a list that receives the (headers, body) of every POST to `port`. `tls` is a certificate and its key."""
    requests = []

    class RequestHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            requests.append((self.headers, body))
            self.send_response(get_status_code(self.headers, body))
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", port), RequestHandler) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield requests
        server.shutdown()


@contextmanager
def start_notifier(site):
    notifier = Notifier(site.site)
    notifier.start(site.outbox, lambda: HEARTBEAT_FIELDS, list)
    try:
        yield
    finally:
        notifier.stop(timeout_s=5)


def parse_events(bodies, event_names=("opened", "closed")):
    """Decode the JSON `bodies`, and return the events whose type is in `event_names`."""
    return [event for event in map(json.loads, bodies) if event["event"] in event_names]
