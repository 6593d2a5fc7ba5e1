mode: read-only
