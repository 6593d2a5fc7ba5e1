# Runs go to the nodes of a Ray cluster. See docs/cluster.md.
kind: ray
# HOST:PORT of the head. Null means RAY_ADDRESS, or the cluster that `ray start` joined on this machine.
address: null
# How long runs wait when the cluster has no node for them.
wait: 5m
# Files and folders of the project that its functions or MCP servers read. Modules and inputs are sent anyway.
files: []
