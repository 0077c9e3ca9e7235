"""What lint-imports cannot say."""

import subprocess
import sys

import grimp
import networkx as nx


def test_no_module_imports_itself_through_its_package():
    graph = grimp.build_graph("mowork", cache_dir=None)
    imports = nx.DiGraph(
        {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    )
    assert next(nx.simple_cycles(imports), None) is None


def test_a_script_loads_nothing_that_only_a_notebook_needs():
    code = "import sys, mowork; mowork.Workbench().enable('relu1').diff(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"IPython", "ipywidgets", "jinja2"} & set(loaded)
