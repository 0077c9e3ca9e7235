"""ONNX Runtime in its worker process: failures, stopping, and what crosses between the two."""

import _thread
import gc
import os
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import onnx
import psutil
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays
from support import ENDLESS, noise, parse, run

from mowork import MoworkError, Runtime, Workbench, graph, runtime
from mowork.cli import main
from mowork.graph import shared
from mowork.rewrites.fold_constants import plan
from mowork.runtime import Cancelled, Crashed, OutOfMemory, RunError, Session, Stop, session
from mowork.workers import ONNX_RUNTIME, Worker

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
X = {"x": np.float32([1])}
NEG = parse("g (float[1] x) => (float[1] y) {y = Neg(x)}")
W = noise(512, 512)
WEIGHTY = parse("g (float[1, 512] x) => (float[1, 512] y) {y = MatMul(x, w)}", w=W)
ROW = {"x": np.eye(1, 512, dtype=np.float32)}
# One kernel that takes minutes in little memory. With optimisation on, it is folded while the session opens.
SLOW = parse(
    """g (float[1] x) => (float[1, 1, 1501, 1501] y) <int64[4] s = {1, 1, 2000, 2000}> {
        a = ConstantOfShape(s)
        p = MaxPool <kernel_shape = [500, 500]> (a)
        y = Add(p, x)
    }"""
)


def works():
    return Session(NEG).run(X)[0] == -1


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    return True


def only_worker():
    gc.collect()  # An earlier test's workbench would end the worker whenever it is collected.
    ONNX_RUNTIME.retire(lambda _: True)
    assert works()
    with ONNX_RUNTIME.borrow() as worker:
        return psutil.Process(worker.process.pid)


def when_busy(process, action):
    start = process.cpu_times().user
    thread = threading.Thread(
        target=lambda: until(lambda: process.cpu_times().user > start + 0.15) and action()
    )
    thread.start()
    return thread


def python(code, folder, **options):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True, **options)


def output(code, folder, **options):
    with python(code, folder, **options) as process:
        text = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return text.strip()


@pytest.fixture(scope="module")
def overflowing():
    model = parse(
        "g (int32[4] x) => (int32[4] y) {q = Div(a, b) y = Add(x, q)}", a=np.int32(-(2**31)), b=np.int32(-1)
    )
    try:
        Session(model).run({"x": np.zeros(4, np.int32)})
    except Crashed:
        return model
    except RunError:
        pass
    pytest.xfail("this processor or runtime does not trap on the division")


def test_a_runtime_is_a_value():
    assert {Runtime(), Runtime(["CPUExecutionProvider"]), Runtime("CPUExecutionProvider")} == {Runtime()}
    assert Runtime(optimize=True) != Runtime()
    with pytest.raises(AttributeError):
        Runtime().optimize = True


@pytest.mark.parametrize("settings", [{"providers": []}, {"providers": [("a", {})]}, {"optimize": "no"}])
def test_bad_settings_are_named(settings):
    with pytest.raises(MoworkError, match=next(iter(settings))):
        Runtime(**settings)


def test_a_missing_provider_is_an_error(capsys):
    with pytest.raises(MoworkError, match=r"'AbacusExecutionProvider'.*CPUExecutionProvider"):
        Workbench(NEG, runtime=Runtime(["AbacusExecutionProvider", "CPUExecutionProvider"]))
    assert main(["rewrite", "example:shapes", "--apply", "relu1", "--provider", "Abacus"]) == 2
    assert "'Abacus'" in capsys.readouterr().err


def test_a_provider_that_does_not_start_is_an_error(monkeypatch):
    monkeypatch.setattr(session, "_about", lambda: ("", ["CoreMLExecutionProvider", "QNNExecutionProvider"]))
    with pytest.raises(MoworkError, match="did not start"):
        Session(NEG, Runtime(["CoreMLExecutionProvider", "QNNExecutionProvider"]))


def test_the_chosen_runtime_gives_the_verdict():
    bench = Workbench("example:classifier", runtime=Runtime(optimize=True))
    result = bench.compare()
    (expected,) = run(bench.proto(), bench.feeds(), optimise=True).values()
    assert np.array_equal(result.outputs[0].after, expected)
    assert not np.array_equal(expected, *run(bench.proto(), bench.feeds()).values())
    assert "optimisation on" in result.notes[0] and bench.open(NEG).compare().notes[0] == result.notes[0]


def test_a_crash_is_a_verdict(overflowing, tmp_path):
    bench = Workbench(overflowing).enable("fold-constants")
    result = bench.compare()
    assert result.verdict == "not run" and "crashed" in result.reason
    assert "fold-constants" in bench.recipe and works()
    onnx.save(overflowing, path := str(tmp_path / "m.onnx"))
    assert main(["diff", path, path]) == 3


def test_a_crash_says_which_side_it_was(overflowing):
    def overflow(_):
        return overflowing

    result = Workbench(parse("g (int32[4] x) => (int32[4] y) {y = Neg(x)}")).enable(overflow).compare()
    assert result.verdict == "diverged" and "ONNX Runtime crashed" in result.first_divergence.error.fault


def test_a_crash_while_folding_on_first_use_is_a_verdict(overflowing, monkeypatch):
    monkeypatch.setattr(plan, "_divides_safely", lambda *_: True)
    sound, unsound = (
        parse(
            "g (int32[1] x) => (int32[32769] y) {q = Div(a, b) y = Add(x, q)}",
            a=np.full(32769, -(2**31), np.int32),
            b=np.full(32769, divisor, np.int32),
        )
        for divisor in (1, -1)
    )
    bench = Workbench(unsound).enable("fold-constants")
    assert bench.compare().verdict == "not run" and "fold-constants" in bench.recipe
    with pytest.raises(MoworkError, match=r"cannot be folded.*crashed"):
        bench.proto()
    assert Workbench(sound).enable("fold-constants").compare().verdict == "identical"


def test_a_crash_while_folding_is_a_refusal(overflowing, monkeypatch):
    monkeypatch.setattr(plan, "_divides_safely", lambda *_: True)
    (match,) = Workbench(overflowing).matches("fold-constants")
    assert "crashed" in match.reason


@linux
def test_a_killed_run_can_be_tried_again(monkeypatch):
    bench, call = Workbench(NEG).enable("cleanup"), Worker.call
    with monkeypatch.context() as patch:
        patch.setattr(Worker, "call", lambda w, *a, **k: w.process.kill() or call(w, *a, **k))
        assert bench.compare().verdict == "not run"
    assert bench.compare().verdict == "identical"


def test_a_session_outlives_its_worker():
    worker, opened = only_worker(), Session(NEG)
    worker.kill()
    until(lambda: gone(worker))
    assert opened.run(X)[0] == -1


@pytest.mark.parametrize("body", ["Reshape(x, s)", "Add(x, s)", "Relu(x, x)", "Erf(d)"])
def test_an_error_names_its_node(body):
    model = parse(f"g (float[1] x) => (y) {{y = {body}}}", s=np.int64([7]), d=np.int8([1]))
    model.graph.node[0].name = "the/node (1)"
    with pytest.raises(RunError) as caught:
        Session(model).run(X)
    assert caught.value.node == "the/node (1)", caught.value


def test_too_much_memory_is_its_own_error():
    with pytest.raises(OutOfMemory):
        Session(parse("g (float[1] x) => (y) {y = Expand(x, s)}", s=np.int64([2**42]))).run(X)


@pytest.mark.parametrize("how", ["stop", "interrupt"])
@pytest.mark.parametrize("optimize", [False, True], ids=["in one kernel", "while opening"])
def test_long_work_can_be_ended(how, optimize):
    worker, stop, opened = only_worker(), Stop(), None
    thread = when_busy(worker, stop.request if how == "stop" else _thread.interrupt_main)
    with pytest.raises(Cancelled if how == "stop" else KeyboardInterrupt), stop:
        opened = Session(SLOW, Runtime(optimize=optimize))
        opened.run(X)
    thread.join()
    assert (opened is None) == optimize
    assert until(lambda: gone(worker)) and works()


def test_endless_runs_neither_block_nor_fail_each_other():
    endless, stops = Session(parse(ENDLESS)), [Stop(), Stop()]

    def spin(stop):
        with pytest.raises(Cancelled), stop:
            endless.run(X)

    with ThreadPoolExecutor(2) as pool:
        first, second = (pool.submit(spin, stop) for stop in stops)
        try:
            assert works()
            stops[0].request()
            first.result(60)
            assert works() and not second.done()
        finally:
            for stop in stops:
                stop.request()
        second.result(60)


@linux
def test_the_users_process_never_imports_the_runtime(tmp_path):
    code = """
        import os, sys, mowork
        before = dict(os.environ)
        bench = mowork.Workbench("example:shapes").enable("remove-preprocessor").enable("fold-constants")
        bench.compare(), bench.save("m.onnx"), mowork.Workbench("m.onnx").report("r.html")
        print("onnxruntime" in sys.modules, "onnxruntime" in open("/proc/self/maps").read(), before == os.environ)"""
    assert output(code, tmp_path) == "False False True"
    assert session.version() in (tmp_path / "r.html").read_text("utf-8")


def test_the_worker_is_light_and_has_telemetry_off(monkeypatch, tmp_path):
    (tmp_path / "onnxruntime.py").write_text(
        "import os, sys\ncalls = []\ndef disable_telemetry_events(): calls.append('off')\n"
        "__version__ = os.environ['ORT_DISABLE_TELEMETRY']\n"
        "def get_available_providers(): return calls + [m for m in ('onnx', 'mowork') if m in sys.modules]"
    )
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    worker = Worker("runtime/worker.py")
    assert worker.call("about") == ("1", ["off"])
    worker.kill()


def test_the_users_allocator_is_untouched(tmp_path):
    onnx.save(parse("g (float[1] x) => (y) {y = Expand(x, s)}", s=np.int64([2**22])), tmp_path / "m.onnx")
    code = """
        import numpy, onnxruntime as ort, mowork
        info = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
        ort.create_and_register_allocator(info, ort.OrtArenaCfg({"max_mem": 2**20}))
        print(mowork.Workbench("m.onnx").compare().verdict)
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.use_env_allocators", "1")
        try: ort.InferenceSession("m.onnx", options).run(None, {"x": numpy.ones(1, "f")})
        except Exception as error: print("Available memory" in str(error))"""
    assert output(code, tmp_path).split() == ["identical", "True"]


@linux
@pytest.mark.parametrize("optimize", [False, True], ids=["in one kernel", "while opening"])
def test_no_worker_outlives_a_killed_parent(tmp_path, optimize):
    onnx.save(SLOW, tmp_path / "m.onnx")
    code = f"""
        import mowork
        bench = mowork.Workbench("m.onnx", runtime=mowork.Runtime(optimize={optimize}))
        bench.svg(), mowork.runtime.session.version(), print(flush=True), bench.compare()"""
    with python(code, tmp_path) as parent:
        parent.stdout.readline()
        workers = psutil.Process(parent.pid).children()
        busy = next(worker for worker in workers if "runtime/worker.py" in worker.cmdline()[3])
        when_busy(busy, parent.kill).join()
    assert len(workers) == 2 and until(lambda: all(map(gone, workers)))


@linux
def test_a_fork_gets_its_own_worker(tmp_path):
    onnx.save(WEIGHTY, tmp_path / "m.onnx")
    code = """
        import os, sys, mowork, psutil
        bench = mowork.Workbench("m.onnx")
        def workers():
            assert bench.set_sample({"x": bench.feeds()["x"] + 1}).compare().verdict == "identical"
            return [child.pid for child in psutil.Process().children()]
        first = workers()
        if not os.fork():
            sys.exit(len(workers()) != 1)
        print(os.wait()[1], workers() == first)"""
    assert output(code, tmp_path) == "0 True"


@linux
def test_memory_returns_when_a_workbench_goes():
    text = "g (float[1] x) => (float[1] y) {a = Expand(x, s) y = ReduceMax(a)}"
    worker, bench = only_worker(), Workbench(parse(text, s=np.int64([2**25])))
    assert bench.compare().verdict == "identical" and worker.memory_info().rss > 2**27
    Workbench(NEG).compare(), gc.collect()
    assert not gone(worker)
    del bench
    gc.collect()
    assert until(lambda: gone(worker))


@linux
@pytest.mark.parametrize("source", ["proto", "file", "side file", "no memfd"])
def test_weights_are_mapped_and_then_let_go(source, tmp_path, monkeypatch):
    path, model = tmp_path / "m.onnx", onnx.load_from_string(WEIGHTY.SerializeToString())
    onnx.save(model, path, save_as_external_data=source == "side file", location="w.bin")
    if source == "no memfd":
        monkeypatch.delattr(os, "memfd_create", raising=False)
    worker, snapshot = only_worker(), graph.load(WEIGHTY if source == "proto" else path)
    inode = os.fstat(shared.locate(snapshot.value("w").const_value.numpy())[0].descriptor).st_ino
    for file in list(tmp_path.iterdir()):
        file.unlink()
        file.write_bytes(b"another file")

    def is_mapped():
        with open(f"/proc/{worker.pid}/maps") as lines:  # noqa: PTH123
            return any(int(line.split()[4]) == inode and "(deleted)" in line for line in lines)

    assert np.array_equal(runtime.run(snapshot, ["y"], ROW)["y"], W[:1]) and is_mapped()
    del snapshot
    gc.collect()
    assert until(lambda: not is_mapped())


@linux
@pytest.mark.parametrize("limit", ["RLIMIT_NOFILE, (64, 64)", "RLIMIT_FSIZE, (4096, 4096)"])
def test_models_run_when_memory_cannot_be_shared(tmp_path, limit):
    onnx.save(WEIGHTY, tmp_path / "m.onnx")
    code = f"""
        import resource, mowork, numpy
        resource.setrlimit(resource.{limit})
        benches = [mowork.Workbench("m.onnx", {{"x": numpy.eye(1, 512, dtype="f")}}) for _ in range(40)]
        print(*{{float(bench.compare().outputs[0].after[0, 5]) for bench in benches}})"""
    assert float(output(code, tmp_path)) == W[0, 5]


@given(arrays.arrays(np.float32, arrays.array_shapes(min_dims=0, min_side=0)))
def test_any_array_crosses_unchanged(array):
    (back,) = Session(parse("g (float[] x) => (y) {y = Identity(x)}")).run({"x": array.T})
    assert back.shape == array.T.shape and back.tobytes() == array.T.tobytes()
