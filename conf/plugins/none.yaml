defaults: [standard, _self_]
tools: []
