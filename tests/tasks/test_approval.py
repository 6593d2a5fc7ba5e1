"""Approval without a terminal."""

from support import statuses

ASKING = {
    "draft": {"run": ["echo", "v1"]},
    "gate": {"approve": "Ship {{ tasks.draft.text }}?"},
    "ship": {"run": ["echo", "shipped: {{ tasks.gate.text }}"]},
}


def test_without_a_terminal_the_run_waits_and_can_be_rejected_or_approved(project):
    project.pipeline(ASKING)
    assert "approve" in project.cli("pipeline=p", code=3).err
    assert "Did you mean 'gate'" in project.cli("approve", "last", "gat", code=2).err
    rejected = project.cli("approve", "last", "gate", "--reject", "--comment", "not yet", "--json", code=1).json
    assert statuses(rejected)["ship"] == "skipped" and rejected["tasks"]["gate"]["error"] == "rejected: not yet"
    assert project.cli("approve", "last", "gate", "--comment", "now").out == "shipped: now\n"


def test_an_approval_does_not_cover_work_that_has_changed_since(project):
    project.pipeline(ASKING)
    project.cli("pipeline=p", code=3)
    project.pipeline({**ASKING, "draft": {"run": ["echo", "v2"]}})
    assert "Ship v2?" in project.cli("approve", "last", "gate", code=3).err
