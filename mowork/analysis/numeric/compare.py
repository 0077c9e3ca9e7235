"""Gather the evidence of every sample into one Comparison."""

from collections.abc import Callable, Sequence

from mowork.analysis.numeric.comparison import Comparison, SampleResult, Verdict
from mowork.analysis.numeric.evidence import Checker, Evidence
from mowork.analysis.numeric.precision.encoding import Encoding, storage
from mowork.analysis.numeric.precision.figures import Quality, quality_of
from mowork.analysis.numeric.precision.layers import MOST_SAMPLES, Layers, rank_layers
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
    results, quality = [], Quality()
    worst: tuple[tuple[float, ...], Evidence, SampleResult] | None = None
    weak: list[str] | None = None
    outside: list[str] = []
    for done, sample in enumerate(samples):
        if progress:
            progress(done, len(samples))
        evidence = examine(checker, history, sample)
        outside += range_notes(evidence)
        results.append(result := _summarise(evidence))
        quality += quality_of(evidence.outputs, _storage(evidence))
        excess = max((error.excess() for error in result.worst), default=0.0)
        loss = max((finding.error.needed for finding in evidence.findings if finding.is_loss), default=0.0)
        rank = (list(Verdict).index(result.verdict()), max(excess, 1), loss, result.largest_error)
        if worst is None or rank > worst[0]:
            worst = rank, evidence, result
        if weak != []:
            weak = [words for words in weaknesses(evidence) if weak is None or words in weak]
    assert worst is not None
    worst[1].notes += outside[:3]
    if progress:
        progress(len(samples), len(samples))
    spread = range(0, len(samples), max(1, len(samples) // MOST_SAMPLES))
    places = [place for place in spread if results[place] is not worst[2]][: MOST_SAMPLES - 1]
    found = worst[1]

    def layers(progress: Callable[[int, int], None] | None) -> Layers:
        others = (checker.examine(history, samples[place]).checks for place in places)
        return rank_layers(found.checks, others, 1 + len(places), progress)

    return Comparison(history, found, tuple(results), tuple(weak or ()), quality=quality, _rank_layers=layers)


def _storage(evidence: Evidence) -> dict[str, Encoding | None]:
    names = [output.name for output in evidence.outputs if output.after is not None and evidence.is_lossy]
    return {key: storage(evidence.end, key) for key in names}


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
