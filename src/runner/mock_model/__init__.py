"""A loopback model server for scripted and replayed runs."""
