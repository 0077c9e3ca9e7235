import json

import numpy as np
import pytest
from narrow_models import MLP, NORM, ROWS, halved, named

from mowork import MoworkError, Workbench
from mowork.cli import main

ONES = {"x": np.ones(8, np.float32)}
SIGNATURE = "g (float[8] x) => (float[8] y)"


def test_a_sound_model_has_nothing_to_show():
    scan = Workbench(MLP, ROWS).scan()
    assert scan.first_nonfinite is None and scan.beyond_float16 == []


def test_overflow_is_found_before_and_after_converting():
    spot = Workbench(NORM, ROWS).scan().beyond_float16[0]
    assert (spot.node, spot.kind) == ("n_square", "overflow")
    assert spot.peak == pytest.approx(np.max(Workbench(NORM, ROWS).tensor("square").before))
    scan = Workbench(halved(NORM), ROWS).scan()
    first = scan.first_nonfinite
    assert scan.beyond_float16 == [first]
    assert (first.node, first.kind, first.reaches_outputs) == ("n_square", "infinity", False)


def test_what_vanishes_is_listed_with_constants_last():
    model = named(SIGNATURE + "{ t = Mul(x, tiny) y = Add(t, x) }", tiny=1e-12)
    found = [(s.tensor, s.kind, s.is_constant) for s in Workbench(model, ONES).scan().beyond_float16]
    assert found == [("t", "underflow", False), ("tiny", "underflow", True)]


def test_the_nan_that_reaches_the_outputs_comes_before_a_harmless_infinity():
    body = "{ z = Sub(x, x) l = Log(z) e = Exp(l) n = Neg(x) s = Sqrt(n) y = Add(s, e) }"
    first = Workbench(named(SIGNATURE + body), [{"x": -ONES["x"]}, ONES]).scan().first_nonfinite
    assert (first.node, first.kind, first.reaches_outputs) == ("n_s", "nan", True)


def test_a_mask_of_minus_infinity_is_meant():
    model = named(SIGNATURE + "{ s = Add(x, mask) y = Softmax(s) }", mask=[0] * 7 + [-np.inf])
    assert Workbench(model, ONES).scan().first_nonfinite is None


def test_a_model_that_does_not_run_is_refused():
    model = named(SIGNATURE + "{ y = Add(x, short) }", short=[1, 2, 3])
    with pytest.raises(MoworkError, match="cannot be scanned"):
        Workbench(model, ONES).scan()


def test_the_command_fails_on_a_nan_and_the_report_and_the_picture_show_it(tmp_path, capsys):
    (path := tmp_path / "m.onnx").write_bytes(
        named(SIGNATURE + "{ a = Abs(x) n = Neg(a) y = Log(n) }").SerializeToString()
    )
    assert main(["scan", str(path), "--json", "--report", str(tmp_path / "r.html")]) == 1
    assert json.loads(capsys.readouterr().out)["first_nonfinite"]["node"] == "n_y"
    assert "The first NaN or infinity is at n_y" in (tmp_path / "r.html").read_text("utf-8")
    assert main(["draw", str(path), "--colour-by", "scan", "-o", str(tmp_path / "g.svg")]) == 0
    assert "NaN or ∞" in (tmp_path / "g.svg").read_text("utf-8")
    assert main(["scan", "example:classifier"]) == 0
    assert "no NaN or infinity" in capsys.readouterr().out
