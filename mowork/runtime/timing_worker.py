"""Sessions as they are deployed, and the clock, in a worker process. No pipe lies between the two."""

import json
import runpy
from collections import Counter
from pathlib import Path
from time import perf_counter
from typing import Any

# The other worker's script turns telemetry off before it imports the runtime, and has the memory ceiling.
_shared = runpy.run_path(str(Path(__file__).with_name("worker.py")))
onnxruntime = _shared["onnxruntime"]

sessions: dict[str, tuple[Any, dict[str, Any]]] = {}
"""Each with its feeds, by the model's path."""


def open_session(
    path: str, feeds: dict[str, Any], providers: list[str], threads: int, limit: int, optimised: str | None
) -> Any:
    """Returns the providers in use. With `optimised`, it profiles, and writes the graph that it runs there."""
    _shared["_share_one_arena"](limit)
    sessions.pop(path, None)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    options.add_session_config_entry("session.use_env_allocators", "1")
    # Or one side's idle threads would spin on the cores that the other side is being timed on.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_profiling, options.profile_file_prefix = optimised is not None, path
    if optimised:
        options.optimized_model_filepath = optimised
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    session = onnxruntime.InferenceSession(path, options, providers=providers, enable_fallback=0)
    sessions[path] = session, feeds
    return session.get_providers()


def close_sessions() -> None:
    sessions.clear()


def time_runs(paths: list[str], repeats: int) -> list[float]:
    """The seconds that one run of each model takes, as the mean of `repeats`."""
    seconds = []
    for session, feeds in map(sessions.__getitem__, paths):
        start = perf_counter()
        for _ in range(repeats):
            session.run(None, feeds)
        seconds.append((perf_counter() - start) / repeats)
    return seconds


def kernel_times(path: str) -> list[Counter[tuple[str, str]]]:
    """For each run so far, the microseconds of each kernel, by name and operator, without those of its bodies."""
    events = json.loads(Path(sessions.pop(path)[0].end_profiling()).read_bytes(), strict=False)
    runs: list[Counter[tuple[str, str]]] = [Counter()]
    ended: list[dict[str, Any]] = []
    for event in events:  # They come in the order of their ends, so a Loop follows its body.
        if event["name"] == "model_run":
            runs, ended = [*runs, Counter()], []
        elif event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            operator, inner = event["args"]["op_name"], 0
            while operator in ("If", "Loop", "Scan") and ended and ended[-1]["ts"] >= event["ts"]:
                inner += ended.pop()["dur"]
            ended.append(event)
            runs[-1][event["name"].removesuffix("_kernel_time"), operator] += max(0, event["dur"] - inner)
    return runs[:-1]
