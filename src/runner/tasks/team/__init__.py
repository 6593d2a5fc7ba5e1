"""The `team` kind of task. It begins in `task.py`."""
