import numpy as np
import onnx
import pytest
from support import run

from mowork import MoworkError, Workbench
from mowork.examples import EXAMPLES, LABELS, picture, train


def predictions(name, pictures):
    pictures = np.stack(pictures)
    if name == "classifier":
        rows, columns = (np.arange(32) * side // 32 for side in pictures.shape[1:3])
        pictures = (pictures[:, rows][:, :, columns] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        pictures = pictures.astype(np.float32).transpose(0, 3, 1, 2)
    return run(EXAMPLES[name].model(), {"image": pictures})["probabilities"]


@pytest.mark.parametrize("name", EXAMPLES)
def test_models_are_valid_small_and_always_the_same(name):
    model = EXAMPLES[name].model()
    onnx.checker.check_model(model, full_check=True)
    assert model.ByteSize() < 100_000
    assert model == EXAMPLES[name].model()


@pytest.mark.parametrize("name", ["shapes", "classifier"])
def test_unseen_pictures_are_recognised(name):
    found = predictions(name, [picture(label, seed) for label in LABELS for seed in range(5)])
    assert found.argmax(1).tolist() == np.repeat(range(len(LABELS)), 5).tolist()


@pytest.mark.parametrize(("name", "swapped"), [("shapes", "blue triangle"), ("classifier", "red circle")])
def test_wrong_preprocessing_changes_the_answer(name, swapped):
    example = EXAMPLES[name]
    sample = example.picture()
    found = predictions(name, [sample, sample[..., ::-1], sample // 128])
    assert [LABELS[index] for index in found.argmax(1)] == [example.shows, swapped, "nothing"]
    assert found.max(1).min() > 0.9


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("shapes", {"remove-preprocessor": 1, "relu1": 3, "mean-std": 1}),
        (
            "classifier",
            {
                "cleanup": 2,
                "fold-constants": 2,
                "clip": 1,
                "fold-batchnorm": 3,
                "mean-std": 1,
                "input-format": 1,
            },
        ),
        ("lookalikes", {"relu1": 2}),
    ],
)
def test_each_example_has_its_matches(name, counts):
    bench = Workbench(f"example:{name}")
    for rewrite in counts:
        bench.enable(rewrite, **EXAMPLES[name].suggestions.get(rewrite, {}))
    assert {rewrite: len(bench.matches(rewrite).applied) for rewrite in counts} == counts
    assert bench.compare().verdict != "diverged"


def test_a_misspelt_label_gets_the_nearest():
    with pytest.raises(MoworkError, match="Did you mean 'red circle'"):
        picture("red cirle")


def test_training_learns():
    pixels, classes = train.dataset(30, np.random.default_rng(0))
    x, bounds = pixels / 127.5 - 1, [(-1, 1)] * 3
    weights = train.train(bounds, x, classes, steps=120)
    logits = train.forward(weights, bounds, x)[0].mean((1, 2)) @ weights["head.weight"].T
    assert ((logits + weights["head.bias"]).argmax(1) == classes).mean() > 0.4
