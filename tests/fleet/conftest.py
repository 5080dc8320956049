import threading
import uuid

import pytest

from support.buckets import SERVICE, Gateway, new_bucket, settings, started


@pytest.fixture(scope="session")
def _gateway(tmp_path_factory):
    with (
        started(SERVICE, tmp_path_factory.mktemp(SERVICE)) as port,
        Gateway(port) as gateway,
        pytest.MonkeyPatch.context() as patch,
    ):
        threading.Thread(target=gateway.serve_forever).start()
        for name, value in settings(f"http://127.0.0.1:{gateway.server_port}").items():
            patch.setenv(name, value)
        yield gateway
        gateway.shutdown()


@pytest.fixture
def gateway(_gateway):
    _gateway.fault = None
    _gateway.requests.clear()
    return _gateway


@pytest.fixture
def bucket(gateway):
    return new_bucket(SERVICE, gateway, f"test{uuid.uuid4().hex[:12]}")
