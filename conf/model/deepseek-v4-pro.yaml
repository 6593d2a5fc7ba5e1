defaults: [deepseek-flash, _self_]
id: deepseek-v4-pro
price: {for_id: deepseek-v4-pro, input: 1.32, cache_read: 0.044, output: 3.96}
