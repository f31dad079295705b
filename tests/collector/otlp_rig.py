"""A running OTLP receiver with an in-memory pipeline behind it, and ways to send to it."""

import http.client
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import grpc

from spanreel.collector.admission import Admission
from spanreel.collector.receiver import ReceiverContext
from spanreel.collector.receivers.otlp import OtlpReceiver
from spanreel.collector.yaml_file import convert
from spanreel.model.batch import Batch
from spanreel.model.component import Meter
from spanreel.model.settings import Tls

METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
ANY_PORTS = {"protocols": {"grpc": {"endpoint": "127.0.0.1:0"}, "http": {"endpoint": "127.0.0.1:0"}}}


class Rig(Meter):
    """The receiver's consumer and its meter."""

    def __init__(self, config=ANY_PORTS, **context):
        self.stored = Batch()
        self.failures = []
        self.refusals = []
        self.counts = {}
        self.entered = threading.Event()
        self.refused_twice = threading.Event()
        self.gate = threading.Event()
        self.gate.set()
        context.setdefault("admission", Admission(2**27))
        self.receiver = OtlpReceiver(
            convert(config, OtlpReceiver.Config),
            ReceiverContext(data_dir=Path(), consumer=self, meter=self, **context),
        )

    def consume(self, batch):
        self.entered.set()
        self.gate.wait(30)
        if self.failures:
            raise self.failures.pop(0)
        for record in batch:
            self.stored.add(record)

    def count(self, name, amount=1, **labels):
        key = name, labels["source"]
        self.counts[key] = self.counts.get(key, 0) + amount

    def refused(self, source, code, message, project_id=None):
        self.refusals.append((source, code, message, project_id))
        if len(self.refusals) == 2:
            self.refused_twice.set()

    @property
    def http(self):
        return self.receiver.endpoints()["OTLP/HTTP"]

    @property
    def grpc(self):
        return self.receiver.endpoints()["OTLP/gRPC"]

    def post(self, body, content_type="application/x-protobuf", path="/v1/traces", headers=(), method="POST"):
        with closing(http.client.HTTPConnection(*self.http, timeout=30)) as connection:
            connection.request(method, path, body, {"Content-Type": content_type, **dict(headers)})
            response = connection.getresponse()
            response.body = response.read()
            return response

    def call(self, body, signal="traces", headers=(), **options):
        with grpc.insecure_channel(str(self.grpc), [("grpc.enable_http_proxy", 0)]) as channel:
            export = channel.unary_unary(METHODS[signal])
            return export(body, timeout=30, metadata=list(dict(headers).items()), **options)


@contextmanager
def running(config=ANY_PORTS, **context):
    rig = Rig(config, **context)
    rig.receiver.start()
    try:
        yield rig
    finally:
        rig.gate.set()
        rig.receiver.close()


def certificate(authority, folder):
    issued = authority.issue_cert("127.0.0.1", "localhost")
    issued.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    issued.private_key_pem.write_to_path(folder / "key.pem")
    return Tls(str(folder / "cert.pem"), str(folder / "key.pem"))
