"""Where tasks work: each in a folder of its own, or all in one."""
