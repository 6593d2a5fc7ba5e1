"""import-linter holds the layers of packages. This holds the files inside them."""

from graphlib import CycleError, TopologicalSorter

import grimp


def find_cycle(package):
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph(package, exclude_type_checking_imports=False, cache_dir=None)
    try:
        TopologicalSorter({each: graph.find_modules_directly_imported_by(each) for each in graph.modules}).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_no_files_import_each_other():
    assert " -> ".join(find_cycle("runner")) == ""


def test_a_cycle_through_a_function_and_type_checking_is_found(project, monkeypatch):
    project.write("cyclic/__init__.py", "")
    project.write("cyclic/a.py", "def f():\n    import cyclic.b\n")
    project.write("cyclic/b.py", "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from cyclic.a import f\n")
    monkeypatch.syspath_prepend(project.root)
    assert set(find_cycle("cyclic")) == {"cyclic.a", "cyclic.b"}
