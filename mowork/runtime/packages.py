"""ONNX Runtime's packages. They all install one folder, so each overwrites the others."""

from functools import cache

from mowork.messages import warn

_BUILDS = ("gpu", "directml", "openvino", "rocm", "migraphx")


@cache
def warn_of_clash() -> None:
    """Once in a process. It reads the packages' metadata, and so does not import ONNX Runtime."""
    from importlib.metadata import distributions  # It is slow to import, and not every command needs it.

    found = {
        name: each.version
        for name in ("onnxruntime", *(f"onnxruntime-{build}" for build in _BUILDS))
        for each in distributions(name=name)
    }
    if len(found) > 1:
        wanted, version = list(found.items())[-1]
        warn(
            f"{' and '.join(found)} are installed together. They overwrite each other's files, so execution "
            f"providers such as CUDA may be missing. To keep {wanted}, run "
            f"`pip uninstall -y {' '.join(found)}` and then `pip install {wanted}=={version}`.",
            stacklevel=2,
        )
