"""Gather the evidence of every sample into one Comparison."""

from collections.abc import Callable, Sequence

from mowork.analysis.numeric.comparison import Comparison, SampleResult, Verdict
from mowork.analysis.numeric.evidence import Checker, Evidence
from mowork.analysis.numeric.retry import examine, range_notes
from mowork.analysis.numeric.weakness import weaknesses
from mowork.engine.replay import History
from mowork.samples.sample import Sample


def compare(
    checker: Checker,
    history: History,
    samples: Sequence[Sample],
    progress: Callable[[int, int], None] | None = None,
) -> Comparison:
    """Only the worst sample's tensors are kept, so memory does not grow with the number of samples."""
    results = []
    worst: tuple[tuple[float, ...], Evidence] | None = None
    weak: list[str] | None = None
    outside: list[str] = []
    for done, sample in enumerate(samples):
        if progress:
            progress(done, len(samples))
        evidence = examine(checker, history, sample)
        outside += range_notes(evidence)
        results.append(result := _summarise(evidence))
        excess = max((error.excess() for error in result.worst), default=0.0)
        rank = (list(Verdict).index(result.verdict()), max(excess, 1), result.largest_error)
        if worst is None or rank > worst[0]:
            worst = rank, evidence
        if weak != []:
            weak = [words for words in weaknesses(evidence) if weak is None or words in weak]
    assert worst is not None
    worst[1].notes += outside[:3]
    if progress:
        progress(len(samples), len(samples))
    return Comparison(history, worst[1], tuple(results), tuple(weak or ()))


def _summarise(evidence: Evidence) -> SampleResult:
    by_type = {f.error.tolerance: f.error for f in sorted(evidence.findings, key=lambda f: f.error.needed)}
    if evidence.failure or not evidence.outputs:
        verdict = Verdict.NOT_RUN
    elif all(output.error.identical for output in evidence.outputs):
        verdict = Verdict.IDENTICAL
    else:
        verdict = Verdict.CHANGED if any(step.changes for step in evidence.checks) else Verdict.CLOSE
    largest = max((output.error.absolute for output in evidence.outputs), default=0.0)
    return SampleResult(evidence.sample.name, tuple(by_type.values()), largest, verdict)
