"""Put the notebooks where the user can edit them, and start JupyterLab on the workbench."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mowork.errors import MoworkError
from mowork.files import atomic_write

_NEWS = "@jupyterlab/apputils-extension:announcements"
_OFFLINE = (
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)


def packaged_notebooks() -> Path:
    """Inside the package once installed; beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"


def copy_notebooks(folder: Path) -> None:
    """Add those that are missing. One that is there may hold the user's work, and stays."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MoworkError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another with --dir."
        ) from error
    for notebook in packaged_notebooks().glob("*.ipynb"):
        if not os.path.lexists(folder / notebook.name):
            with atomic_write(folder / notebook.name) as file:
                file.write(notebook.read_bytes())


def _without_news(_handler: object, config: dict[str, Any]) -> dict[str, Any]:
    """Even with no news to fetch, JupyterLab asks over the notebook whether it may."""
    return config | {"disabledExtensions": [*config.get("disabledExtensions", []), _NEWS]}


def run(args: Namespace) -> int:
    from jupyterlab.labapp import LabApp

    others = args.others
    if args.model and args.model.isdigit() and others:  # `--port 8890` reads as an option and a model.
        raise MoworkError(f"Join JupyterLab's options to their values, as in {others[-1]}={args.model}.")
    if args.model and not args.model.lower().startswith("example:"):
        if not (path := Path(args.model).expanduser().absolute()).exists():
            raise MoworkError(f"There is no model at {args.model}. Check the path.")
        args.model = str(path)
    if args.model:
        os.environ["MOWORK_MODEL"] = args.model
    folder = Path(args.dir).expanduser().resolve()
    copy_notebooks(folder)
    root = Path.cwd() if folder.is_relative_to(Path.cwd()) else folder
    start = quote((folder / "workbench.ipynb").relative_to(root).as_posix())
    # /doc is JupyterLab's simple interface, which starts without the file browser.
    options = [f"--ServerApp.root_dir={root}", f"--LabApp.default_url=/doc/tree/{start}", *_OFFLINE]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # As in most containers.
        options.append("--allow-root")
    server = LabApp.initialize_server([*options, *others])
    server.web_app.settings["page_config_hook"] = _without_news
    server.start()
    return 0
