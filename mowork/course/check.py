"""One check for each lesson's exercise. Each gets the right answer by running a model."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from itertools import permutations, product
from typing import Any, Literal

import numpy as np
import onnx

from mowork.api import Workbench
from mowork.course.figures import lookalike_outputs, render
from mowork.course.material import activations, classifier, naive_fold, rms_norm, transposes
from mowork.errors import MoworkError, listed, unknown
from mowork.messages import listening
from mowork.samples.values import read_numbers, separate_sizes
from mowork.units import counted

_PASSING = ("identical", "close")


@dataclass(frozen=True, repr=False)
class Feedback:
    mark: Literal["Right", "Not yet", "Unanswered"]
    text: str

    def __repr__(self) -> str:
        return f"{self.mark}. {self.text}"

    def _repr_html_(self) -> str:
        return render("feedback", feedback=self)


def _exercise(judge: Callable[..., str]) -> Callable[..., Feedback]:
    """`judge` returns its praise, or raises a hint. So an answer that the workbench refuses is a hint too."""

    @wraps(judge)
    def check(*answers: Any, **named: Any) -> Feedback:
        signature = inspect.signature(judge)
        try:
            given = signature.bind(*answers, **named).arguments
        except TypeError:
            return Feedback("Unanswered", f"Call it as {judge.__name__}({', '.join(signature.parameters)}).")
        if any(answer is ... for answer in given.values()):
            return Feedback("Unanswered", "Put your answer in place of the dots, and run the cell again.")
        try:
            with listening(lambda _: None):  # The hint says what a warning would.
                return Feedback("Right", judge(**given))
        except MoworkError as hint:
            return Feedback("Not yet", str(hint))

    return check


@_exercise
def reading(fork: str, shape: Any) -> str:
    bench = classifier(64).enable("cleanup")
    graph = bench.networkx()
    if (fork := str(fork).strip().lower()) not in graph:
        raise unknown("node", fork, graph)
    if (readers := graph.out_degree(fork)) != 2:
        count = "only one node" if readers else "no node"
        raise MoworkError(f"{fork} feeds {count}. Start at block2/add and follow its inputs up.")
    right = bench.tensor("block2/relu").after.shape
    given = _numbers(separate_sizes(shape), 4, "shape")
    if tuple(given) != right:
        hint = "Each Conv with strides of 2 halves the sides: how many are there?"
        if tuple(given[:2]) != right[:2]:
            hint = "The batch is 1, and the channels do not depend on the picture's size."
        raise MoworkError(f"The fork is right. {hint}")
    return f"The model gives {list(right)}. The global average then hides the size from the head."


@_exercise
def lookalikes(x: Any) -> str:
    outputs = lookalike_outputs(_numbers(x, 8, "input").tolist())
    refused = Workbench("example:lookalikes").matches("relu1").refused
    hidden = sorted(key for match in refused if not outputs[key := match.site.split("/")[0]][1].any())
    if hidden:
        raise MoworkError(
            f"Still equal to Relu1 on these numbers: {listed(hidden)}. "
            "Look at the bounds again: which value, in which position, would be treated differently?"
        )
    return f"All {len(refused)} look-alikes show. A test finds a wrong bound only if it reaches that bound."


@_exercise
def normalisation(parameters: Any) -> str:
    if not isinstance(parameters, Mapping) or not all(isinstance(key, str) for key in parameters):
        raise MoworkError('Give the parameters as a dict, such as {"mean": [1, 2, 3], "multiplier": 4}.')
    bench = Workbench("example:classifier").enable("mean-std", **parameters)
    (match,) = bench.matches("mean-std")
    if not match.applied:
        raise MoworkError(f"mean-std refuses: {match.reason}.")
    if (result := bench.compare(search=False)).verdict == "not run":
        raise MoworkError(f"The rewritten model does not run. {result.reason}")
    (last_stage,) = bench.networkx().predecessors("stem/conv")
    core_ml = bench.feeds()["image"] * 0.02 + np.reshape([-2.4, -2.3, -2.0], (3, 1, 1))
    gap = bench.tensor(last_stage).after - core_ml
    if not np.isfinite(gap).all() or np.ptp(gap, axis=(2, 3)).max() > 1e-3:
        raise MoworkError(f"You asked for {match.note} One more grey level must add 0.02 to y.")
    if (largest := np.abs(gap).max()) > 1e-3:
        raise MoworkError(
            f"You asked for {match.note} The scale is right, but y is off by up to {largest:.3g}. "
            "Which pixel value does Core ML's formula turn into 0? That is the mean."
        )
    return f"{match.note} That is what Core ML computes, on every pixel of the sample."


@_exercise
def resize(values: Any) -> str:
    given = _numbers(values, 4, "row")
    row = np.resize(np.array([0, 100, 20, 200, 40, 80], np.uint8), 48)
    right = Workbench("example:shapes", np.tile(row, (48, 1))).tensor("resized").after[0, 0, 0, :4]
    if (wrong := np.flatnonzero(~np.isclose(given, right, atol=0.01))).size:
        raise MoworkError(
            f"Output pixel {wrong[0]} is not {given[wrong[0]]:g}. It lies at position {wrong[0]} × 48 / 32 of "
            "the row, counting from 0. Between two pixels, it blends those two and no others."
        )
    return "The model's own Loop gives the same. Pixels 0 and 3 were copied, with no smoothing at all."


@_exercise
def border(count: Any) -> str:
    (given,) = _numbers(count, 1, "count")
    pair = classifier(32).enable("mean-std").enable(naive_fold).tensor("stem/conv")
    wrong = np.abs(pair.after - pair.before).max(axis=(0, 1)) > 1e-3
    right = wrong.sum()
    if given == right + 1:
        raise MoworkError("Nearly: you have counted a corner twice.")
    if given != right:
        raise MoworkError(
            "Output row i reads the input rows 2i − 1, 2i and 2i + 1, and the picture has rows 0 to 31. "
            "Which of the output rows 0 to 15 reach outside it? The same goes for columns."
        )
    return f"{right} of {wrong.size}: the top row and the left column. The other two pads are never read."


@_exercise
def merged_transposes(rewrite: Any) -> str:
    perms = list(permutations(range(3)))
    pairs = {f"y{index}": pair for index, pair in enumerate(product(perms, perms))}
    bench = _rewritten(transposes(**pairs), rewrite)
    result = bench.compare(search=False)
    if len(result.outputs) != len(pairs):
        raise MoworkError(f"The rewritten model does not run. {result.reason} A perm names each axis once.")
    wrong = [output.name for output in result.outputs if not output.error.identical]
    if wrong:
        first, second = pairs[wrong[0]]
        raise MoworkError(
            f"{len(wrong)} of the {len(pairs)} pairs come out wrong, such as {list(first)} then {list(second)}. "
            "Axis i of the result is axis q[i] of the tensor in the middle. Which axis of x is that?"
        )
    graph = bench.networkx()
    if left := sum(graph.in_degree(node) > 0 and not graph.out_degree(node) for node in graph):
        raise MoworkError(f"Nothing is broken, but {left} of the {len(pairs)} pairs are not merged.")
    return f"All {len(pairs)} pairs of permutations of three axes are merged, and every output is bit-equal."


@_exercise
def epsilon(x: Any) -> str:
    given = _numbers(x, 8, "input").tolist()
    kept, dropped = (rms_norm(given, epsilon).tensor("y").after for epsilon in (1e-5, 0))
    if not np.isfinite(dropped).all():
        raise MoworkError("That divides by zero, which anyone would notice. Find a fault that stays finite.")
    if (gap := np.abs(kept - dropped).max()) <= 0.1:
        raise MoworkError(
            f"The outputs differ by only {gap:.2g}. Beside how large a mean does 0.00001 count?"
        )
    return f"The outputs differ by {gap:.2g}. Quiet inputs show the fault, and loud ones never do."


@_exercise
def kept_in_float(layers: Any) -> str:
    def works(exclude: list[str]) -> bool:
        return bench.enable("float16", exclude=exclude).compare(search=False).verdict in _PASSING

    bench = rms_norm([300, *[100] * 7])
    if isinstance(layers, str):
        layers = layers.replace(",", " ").split()
    if not isinstance(layers, list | tuple | set) or not all(isinstance(layer, str) for layer in layers):
        raise MoworkError('Give a list of names, such as ["root", "divide"].')
    names = sorted({layer.strip().lower() for layer in layers})
    if strangers := [name for name in names if name not in bench.networkx()]:
        raise unknown("node", strangers[0], bench.networkx())
    if not works(names):
        raise MoworkError("Something still overflows. Which tensor passes 65,504, and which layers touch it?")
    if spare := [name for name in names if works([other for other in names if other != name])]:
        raise MoworkError(f"That works, but {spare[0]} can be float16 too. How large are its tensors?")
    return (
        "Only the squares pass 65,504, so the layer that writes them and the one that reads them stay wide."
    )


@_exercise
def softplus(rewrite: Any) -> str:
    bench = _rewritten(activations(), rewrite)
    if (result := bench.compare()).verdict not in _PASSING:
        raise MoworkError(f"The verdict is {result.verdict}. {result.reason}")
    fused = {node.output[0] for node in bench.proto().graph.node if node.op_type == "Softplus"}
    if missed := sorted({"e", "f"} - fused):
        raise MoworkError(
            f"Nothing is broken, but no Softplus makes {listed(missed)}. "
            "Give substitute the pattern first and its replacement second, and return the result."
        )
    return "Both spellings became a Softplus, g stayed, and the search found no input that breaks them."


def _rewritten(model: onnx.ModelProto, rewrite: Any) -> Workbench:
    """A workbench with the student's own rewrite on, which has run without an error."""
    if not callable(rewrite) and not isinstance(rewrite, str):
        raise MoworkError("Give the rewrite itself: a function that takes the model.")
    bench = Workbench(model).enable(rewrite)
    (step,) = bench.state.history.steps
    if not step.rewrite.own:
        raise MoworkError(f"{step.rewrite.name} is built in. Give a function that you wrote.")
    if step.error:
        raise MoworkError(step.error)
    return bench


def _numbers(answer: Any, count: int, what: str) -> np.ndarray:
    wanted = f"Give {counted(count, 'number')}"
    numbers = np.array(read_numbers(answer, what, f"{wanted}."))
    if len(numbers) != count:
        raise MoworkError(f"{wanted} for the {what}, not {len(numbers)}.")
    return numbers
