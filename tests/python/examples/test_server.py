"""examples/server.c, built against the C library, beside a trainer in this process."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import stepwell as sw

ROOT = Path(__file__).parents[3]
DIM = 64
KEYS = np.array([*range(-30_000, 30_000), -(2**63), 2**63 - 1])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not os.environ.get("STEPWELL_BUILD_DIR"):
        pytest.skip("STEPWELL_BUILD_DIR does not name a build of the C library")
    library = Path(os.environ["STEPWELL_BUILD_DIR"]).resolve() / "src"
    built = tmp_path_factory.mktemp("server") / "server"
    compiler = [os.environ.get("CC", "cc"), "-std=c11", "-pthread", f"-I{ROOT}/include"]
    linking = [f"-L{library}", f"-Wl,-rpath,{library}", "-lstepwell", "-o", built]
    subprocess.run([*compiler, ROOT / "examples/server.c", *linking], check=True)
    return built


class Client:
    def __init__(self, process):
        self._process, self._sent = process, 0

    def ask(self, *requests):
        """Sends them all at once. Together they must fit in a pipe."""
        self._process.stdin.write("".join(f"{request}\n" for request in requests))
        self._process.stdin.flush()
        answers = dict(self._process.stdout.readline().rstrip().split(" ", 1) for _ in requests)
        self._sent += len(requests)
        return [answers[str(self._sent - back)] for back in reversed(range(len(requests)))]


def get(keys):
    return "get " + " ".join(map(str, keys))


def rows_of(answer):
    return np.array(answer.split(), np.float32).reshape(-1, DIM)


def write_increment(table, path):
    names = ("keys", "values", "statuses")
    sw.save(path, dict(zip(names, table.export_data(incremental=True), strict=True)))
    return f"apply {path}"


@pytest.fixture
def table():
    with sw.Table(DIM, optimizer=sw.Adam(lr=0.1), seed=7) as table:
        table.get(KEYS[1::2])
        for _ in table.export_slices():
            pass
        yield table


@pytest.fixture
def client(program, table, tmp_path):
    """The server's budget is smaller than the table."""
    sw.save(tmp_path / "model", {"users": table})
    with subprocess.Popen(
        [program, tmp_path / "model", "users"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "STEPWELL_OFFLOAD_CPU_SIZE": "8MB"},
    ) as process:
        yield Client(process)
    assert process.returncode == 0


def test_lookups_see_each_increment_whole_and_then_equal_the_trainers(client, table, tmp_path):
    random = np.random.default_rng(0)
    for number in range(4):
        probes = [*random.choice(KEYS, 100), *KEYS[-2:]]
        before = table.get(probes, insert=False)
        trained = np.append(random.choice(KEYS, 20_000), KEYS[-2:])
        table.apply_gradients(trained, table.get(trained) + 1)
        table.erase(random.choice(KEYS, 10_000))
        after = table.get(probes, insert=False)
        assert not np.array_equal(before, after)

        increment = write_increment(table, tmp_path / f"step {number}.safetensors")
        applied, *meanwhile = client.ask(increment, *[get(probes)] * 30)
        assert applied == "applied"
        for rows in map(rows_of, meanwhile):
            assert np.array_equal(rows, before) or np.array_equal(rows, after)
        np.testing.assert_array_equal(rows_of(*client.ask(get(probes))), after)
    some = KEYS[::17]
    np.testing.assert_array_equal(rows_of(*client.ask(get(some))), table.get(some, insert=False))


def test_increments_sent_together_keep_their_order(client, table, tmp_path):
    increments = []
    for number, count in enumerate([20_000, 1, 0]):
        table.put(KEYS[:count], np.full((count, DIM), number))
        increments.append(write_increment(table, tmp_path / f"{number}.safetensors"))
    assert client.ask(*increments) == ["applied"] * 3
    assert rows_of(*client.ask(get(KEYS[:2])))[:, 0].tolist() == [1, 0]


def test_a_bad_request_is_answered_and_changes_nothing(client, table, tmp_path):
    other = sw.Table(DIM + 1)
    other.get(KEYS[:10])
    sw.save(tmp_path / "floats", {"keys": np.zeros(1)})
    causes = {
        write_increment(other, tmp_path / "wide.safetensors"): "a row of this table",
        f"apply {tmp_path}/absent.safetensors": "absent.safetensors",
        f"apply {tmp_path}/model": "keys",
        f"apply {tmp_path}/floats": "arrays of int64",
        "get 1 2.5": "64-bit integers",
        f"get {2**63}": "64-bit integers",
        "put 1": "use 'get",
    }
    for answer, cause in zip(client.ask(*causes), causes.values(), strict=True):
        assert answer.startswith("error ") and cause in answer
    expected = table.get(KEYS[:10], insert=False)
    np.testing.assert_array_equal(rows_of(*client.ask(get(KEYS[:10]))), expected)
