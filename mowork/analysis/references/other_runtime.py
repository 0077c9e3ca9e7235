"""The same model on another execution provider or optimisation level."""

from dataclasses import replace
from typing import Any

from mowork.analysis.numeric.rounding import discontinuity
from mowork.analysis.numeric.trace import Trace
from mowork.analysis.references.bisection import Bisection, run_on
from mowork.analysis.references.reference import Reference, ReferenceDivergence, Run, allow_for_rounding
from mowork.errors import MoworkError, listed
from mowork.graph import name
from mowork.graph.saving import fits_in_proto
from mowork.runtime import DEFAULT, OutOfMemory, RunError, Runtime
from mowork.runtime.placement import left_to_cpu
from mowork.samples.sample import Sample


class OtherRuntime(Reference):
    tests_result = True

    def __init__(self, runtime: Runtime, trusted: Runtime) -> None:
        runtime.check_installed()
        if runtime == trusted:
            raise MoworkError(
                f"Both sides would run on {runtime}. Choose another provider, or optimize=True."
            )
        self.runtime, self.title = runtime, str(runtime)

    def run(self, trace: Trace, sample: Sample, index: int) -> Run:
        if trace.runtime == self.runtime:
            return Run(
                trace, failure="The model runs only with graph optimisation on, so there is no other side."
            )
        provider = self.runtime.providers[0]
        if provider != DEFAULT.providers[0] and not fits_in_proto(trace.model):
            return Run(trace, failure=f"The model holds more than 2 GB of weights, the limit for {provider}.")
        try:
            run = run_on(self.runtime, trace, list(trace.outputs()), trace.feeds)
        except RunError as error:
            return Run(trace, failure=f"The model cannot run: {error}.")
        if isinstance(run.crash, OutOfMemory):
            return Run(trace, failure=f"The model cannot run on {self.runtime}: {run.crash}.")
        if run.crash:
            return run
        if provider != DEFAULT.providers[0]:
            if (placement := left_to_cpu(trace.model, self.runtime)) is None:
                run.notes.append(
                    "This ONNX Runtime does not tell which nodes were left to the CPU; 1.24 does."
                )
            elif not placement.is_used:
                return Run(
                    trace, failure=f"{provider} took none of the nodes, so only the CPU would be tested."
                )
            else:
                run.cpu_nodes = placement.nodes
                left = (
                    f"left to the CPU: {listed(placement.nodes, 8)}" if placement.nodes else "took every node"
                )
                run.notes.append(f"{provider} {left}.")
        # Near-ties make much noise, which a fault could hide in. The bisection takes them one by one.
        if not discontinuity(list(trace.model.graph)):
            allow_for_rounding(run, is_own_after=False)
        return self._without_near_ties(run) if run.excess() > 1 else run

    def _without_near_ties(self, run: Run) -> Run:
        """Where only near-ties fall the other way, the outputs are judged from the last of those on."""
        bisection = Bisection(self.runtime, run, None)
        if bisection.first_difference() is None and bisection.near_ties:
            rest = {output.name: output.error.needed for output in bisection.rest().outputs}
            run.outputs = [
                replace(o, error=replace(o.error, needed=rest.get(o.name, 0.0)))
                if o.error.excess() > 1
                else o
                for o in run.outputs
            ]
            run.notes.append(
                f"A near-tie falls the other way in {listed(bisection.near_ties, 2)}, so the outputs differ by "
                "more than the rounding before it."
            )
        run.bisection = bisection
        return run

    def values(self, run: Run, tensor: str) -> tuple[Any, Any] | None:
        trace = run.trace
        value = trace.model.values.get(tensor)
        if value is None or value.graph is not trace.model.graph or value.producer() is None:
            return None
        found = super().values(run, tensor)
        return found or super().values(run_on(self.runtime, trace, [tensor], trace.feeds), tensor)

    def locate(self, run: Run, tolerance: float | None) -> ReferenceDivergence:
        bisection = (tolerance is None and run.bisection) or Bisection(self.runtime, run, tolerance)
        if (found := bisection.first_difference()) is None:
            return replace(super().locate(run, tolerance), runtime=self.runtime)
        group = [name(node) for node in found.nodes]
        return replace(self.divergence(run, found.output, group), runtime=self.runtime)
