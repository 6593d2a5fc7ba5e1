"""Where runs execute. Each executor is a subclass of `base.Executor`, and is imported when a command uses it."""

# `executor.kind` -> its class. Hydra's launchers are chosen with `hydra/launcher`, and share `HydraExecutor`.
EXECUTORS = {"local": "local:LocalExecutor", "ray": "ray.executor:RayExecutor"}
