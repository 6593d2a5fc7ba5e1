"""The forms of check. Each is a subclass of `spec.task.Check`, and is imported when a pipeline uses it."""

# The key that marks a form -> its class, then any of its keys in which `${` is plain text and not Hydra's.
FORMS: dict[str, tuple[str, ...]] = {
    "file": ("file:FileCheck",),
    "contains": ("contains:ContainsCheck", "contains"),
    "regex": ("regex:RegexCheck", "regex"),
    "match": ("match:MatchCheck", "match"),
    "expr": ("expression:ExpressionCheck", "expr"),
    "run": ("command:CommandCheck", "run"),
    "call": ("call:CallCheck",),
    "skill_loaded": ("skill_loaded:SkillLoadedCheck",),
    "judge": ("judge:JudgeCheck", "judge"),
    "prefer": ("prefer:PreferCheck", "prefer"),
}
