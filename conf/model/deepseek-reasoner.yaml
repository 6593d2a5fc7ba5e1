# DeepSeek has retired this id. It stands for deepseek-flash with thinking on.
defaults: [deepseek-flash, _self_]
reasoning: high
