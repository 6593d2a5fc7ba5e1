"""The manual's new task kind, check and executor, added to a copy of the product as it says."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_each_is_one_module_and_one_line(project, tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src")
    for name in ("conf", "pipelines", ".dsh"):
        (tmp_path / name).symlink_to(ROOT / name)
    for path, code in re.findall(r'```python title="(.*?)"\n(.*?)```', PAGE, re.DOTALL):
        (tmp_path / path).write_text(code)
    for table, path, line in re.findall(r"\| `(\w+)` in `(.*?)` \| `(.*?)` \|", PAGE):
        module = tmp_path / "src/runner" / path
        module.write_text(re.sub(rf"(?m)^{table}\b.*?= \{{", rf"\g<0>{line}", module.read_text()))
    scores = {"short": {"max_words": 2}}
    tasks = {"b": {"echo": "{{ tasks.a.text }} {{ item }}", "for_each": ["x", "y z"], "scores": scores}}
    project.pipeline({**tasks, "a": {"echo": "{{ inputs.word }}", "checks": scores}}, inputs={"word": ""})

    extended = {"PYTHONPATH": str(tmp_path / "src")}
    first, second = project.run("-m", "inputs.word=hi,ho", "executor.kind=serial", env=extended)
    assert (first["result"], first["scores"]) == ("hi x\n\nhi y z", {"short": 0.5})
    started = [event["time"] for event in project.events() if event["type"] == "started" and "tasks" in event]
    assert first["ended"] <= max(started) <= second["ended"]
    records = project.cli("resume", "last", "pipeline.tasks.b.scores.short.max_words=3", "--json", env=extended).json
    assert records[0]["scores"] == {"short": 1} and records[0]["tasks"]["b"]["results"][0]["attempt"] == 1
    assert "echo+for_each+scores" in project.cli("plan", "pipeline=p", env=extended).out


def test_the_files_of_one_run_exist():
    files = re.findall(r"^\| `(\S+\.py)` \|", PAGE, re.MULTILINE)
    assert 0 < len(set(files)) == len(files) <= 10 and all((ROOT / "src/runner" / name).is_file() for name in files)
