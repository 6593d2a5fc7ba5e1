# No confinement: the agent can read and change whatever you can, .env included.
mode: danger-full-access
