import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import noise, parse, run

from mowork.graph import load
from mowork.rewrites.arithmetic import as_normalization, read_arithmetic

FORMS = ["Add({x}, {c})", "Add({c}, {x})", "Sub({x}, {c})", "Sub({c}, {x})", "Mul({c}, {x})", "Div({x}, {c})"]
CONSTANTS = st.sampled_from([[2], [-0.5], [1, 2, 4], [3, 3, 3]])


@given(st.lists(st.tuples(st.sampled_from(FORMS), CONSTANTS), min_size=1, max_size=5))
def test_a_chain_is_read_as_the_normalisation_that_it_computes(drawn):
    nodes = " ".join(f"x{i + 1} = " + form.format(x=f"x{i}", c=f"c{i}") for i, (form, _) in enumerate(drawn))
    constants = {f"c{i}": np.float32(numbers) for i, (_, numbers) in enumerate(drawn)}
    proto = parse(f"g (float[4, 3] x0) => (float[4, 3] x{len(drawn)}) {{ {nodes} }}", **constants)
    model, x = load(proto), noise(4, 3)
    (expected,) = run(proto, {"x0": x}).values()
    chain = [read_arithmetic(model, node) for node in model.graph]
    np.testing.assert_allclose(as_normalization(chain).apply(x), expected, rtol=1e-4, atol=1e-4)
