"""The Ray executor. It begins in `executor.py`."""
