import copy
import warnings

import onnx
import pytest
from support import noise

from mowork import Workbench

AGREES = ("identical", "close")
X = {"x": noise(2, 3, 8, 8)}


def export(torch, module, folder, dynamo):
    path, free = folder / f"{dynamo}.onnx", {0: "batch"}
    options = {"dynamic_shapes": (free,), "verbose": False} if dynamo else {"dynamic_axes": {"x": free}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), (torch.from_numpy(X["x"]),), path, input_names=["x"], dynamo=dynamo, **options
        )
    return onnx.load(path)


@pytest.fixture(scope="module")
def network(torch):
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)
            self.act, self.second, self.scale = nn.LeakyReLU(0.1, inplace=True), nn.Conv2d(4, 4, 1), 0.5
            self.norm.running_mean.normal_()

        def forward(self, x):
            return self.act(self.second(self.act(self.norm(self.conv(x)))) * self.scale + x)

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.blocks = nn.Conv2d(3, 4, 1), nn.ModuleList([Block(), Block()])
            self.head, self.scale = (
                nn.Sequential(nn.Dropout(), nn.Linear(8, 6), nn.GELU(), nn.Linear(6, 5)),
                2.0,
            )

        def forward(self, x):
            x = self.stem(x)
            for block in self.blocks:
                x = block(x)
            return self.head(x) * self.scale

    torch.manual_seed(0)
    return Network()


@pytest.fixture(scope="module", params=["torchscript", "dynamo", "without names"])
def exported(request, torch, network, tmp_path_factory):
    model = export(torch, network, tmp_path_factory.mktemp("export"), request.param == "dynamo")
    for node in model.graph.node if request.param == "without names" else ():
        node.name = ""
    return model


def test_a_sound_export_agrees_and_the_module_is_left_as_it_was(torch, network, exported):
    module = copy.deepcopy(network).train()
    module.blocks[0].eval()
    module.register_buffer("calls", torch.zeros(1))
    module.stem.register_forward_hook(lambda *_: (module.calls.add_(1), None)[1])

    def facts():
        parts = [(m.training, list(m._forward_hooks), list(m._forward_pre_hooks)) for m in module.modules()]
        return parts, {key: value.tolist() for key, value in module.state_dict().items()}

    before, bench = facts(), Workbench(exported, X, against=module)
    assert bench.compare().verdict in AGREES and "x of shape [3, 3, 8, 8]" in bench.compare().tried
    assert bench.compare(tolerance=0).verdict == "diverged" and facts() == before
    with torch.no_grad():
        module.stem.weight *= 2
    assert bench.compare().first_divergence.submodule == "stem"


@pytest.mark.parametrize("path", ["stem", "blocks.0.second", "blocks.1.second", "head.1", "head.3"])
def test_the_submodule_with_other_weights_is_named(network, exported, path):
    module = copy.deepcopy(network)
    module.get_submodule(path).weight.data *= 1.05
    bench = Workbench(exported, X, against=module)
    found = bench.compare().first_divergence
    assert found.submodule == path and path in repr(found) and bench.tensor(found.tensor).error.excess() > 1


def test_a_folded_batchnorm_is_named_with_its_conv(network, exported):
    module = copy.deepcopy(network)
    module.blocks[1].norm.eps = 0.1
    found = Workbench(exported, X, against=module).compare().first_divergence
    assert found.op_type == "Conv" and "blocks.1.conv" in repr(found) and "blocks.1.norm" in repr(found)
    assert found.error.absolute < 0.3


def test_a_fault_between_submodules_is_put_down_to_their_parent(network, exported):
    module = copy.deepcopy(network)
    module.blocks[1].scale = 0.6
    found = Workbench(exported, X, against=module).compare().first_divergence
    assert found.submodule == "blocks.1.act" and "the forward of blocks.1 (Block)" in repr(found)
    module.blocks[1].scale, module.scale = 0.5, 2.1
    found = Workbench(exported, X, against=module).compare().first_divergence
    assert (found.submodule, found.op_type, found.is_located) == ("", "Mul", True)


@pytest.mark.parametrize("rest", [(-1,), (192,)])
def test_a_size_that_tracing_baked_in_is_found(torch, tmp_path, rest):
    class Flatten(torch.nn.Module):
        def forward(self, x):
            return x.reshape(int(x.shape[0]), *rest)

    module = torch.nn.Sequential(torch.nn.Tanh(), Flatten(), torch.nn.Sigmoid())
    result = Workbench(export(torch, module, tmp_path, False), X, against=module).compare()
    assert result.verdict == "diverged" and len(result.counterexample["x"]) == 3
    assert (result.first_divergence.submodule, result.first_divergence.op_type) == ("1", "Reshape")


def test_a_wrong_scale_is_found_though_a_norm_hides_it(torch, tmp_path):
    class Skip(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.LayerNorm(8, eps=1e-12)

        def forward(self, x):
            return x + self.norm(x)

    module = torch.nn.Sequential(torch.nn.Linear(8, 8, bias=False), Skip(), Skip())
    exported = export(torch, module, tmp_path, False)
    module[0].weight.data *= 1.2
    assert Workbench(exported, X, against=module).compare().first_divergence.submodule == "0"


def test_a_conv_is_named_with_a_batchnorm_that_holds_its_activation(torch, tmp_path):
    class NormAct(torch.nn.BatchNorm2d):
        def __init__(self):
            super().__init__(4)
            self.drop, self.act = torch.nn.Identity(), torch.nn.ReLU()

        def forward(self, x):
            return self.act(self.drop(super().forward(x)))

    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 1), NormAct())
    module[1].running_mean.normal_()
    exported = export(torch, module, tmp_path, True)
    module[0].weight.data *= 1.2
    found = Workbench(exported, X, against=module).compare().first_divergence
    assert found.op_type == "Conv" and "0 (Conv2d)" in repr(found)
