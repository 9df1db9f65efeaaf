"""One network for recordings in several processes. Frames go over a socket, since Ray might spill them to disk."""

import psutil
import zmq

from common.geometry.arrays import ByteArray, FloatArray
from common.runtime.errors import CrowdwatchError
from common.runtime.threads import start_critical_thread
from edge.detection.neural.models.network import DetectionNetwork
from edge.detection.neural.serving.wire import (
    InferenceRequest,
    InferenceResponse,
    InferenceStatus,
    create_local_socket,
    decode_message,
    encode_message,
)

WORKER_ADDRESS = "inproc://detector-workers"
MAX_WORKER_COUNT = 16  # each concurrent inference needs additional memory


def serve_inference(network: DetectionNetwork, address: str) -> None:
    """Serve `detect_people_remotely` at `address` with `network`, one thread per core. Never returns."""
    frontend = create_local_socket(zmq.ROUTER)
    backend = create_local_socket(zmq.DEALER)
    backend.bind(WORKER_ADDRESS)
    worker_count = min(len(psutil.Process().cpu_affinity()), MAX_WORKER_COUNT)
    for _ in range(worker_count):
        start_critical_thread(lambda: _run_worker(network))
    frontend.bind(address)
    zmq.proxy(frontend, backend)


def detect_people_remotely(address: str, image: ByteArray) -> FloatArray:
    """Return the detections in the BGR `image` from the server at `address`.

    There is no timeout: the process that started the server ends the job if the server dies.
    """
    with create_local_socket(zmq.REQ) as socket:
        socket.connect(address)
        socket.send(encode_message(InferenceRequest.from_image(image)), copy=False)
        response = decode_message(socket.recv())
    if isinstance(response, InferenceStatus):
        raise CrowdwatchError(response.error)
    assert isinstance(response, InferenceResponse)
    return response.detections


def _run_worker(network: DetectionNetwork) -> None:
    socket = create_local_socket(zmq.REP)
    socket.connect(WORKER_ADDRESS)
    while isinstance(request := decode_message(socket.recv()), InferenceRequest):
        try:
            detections = network.detect_people(request.image)
            socket.send(encode_message(InferenceResponse(request.request_id, detections.tolist())))
        except CrowdwatchError as error:
            socket.send(encode_message(InferenceStatus(str(error))))
