# DeepSeek has retired this id. It stands for deepseek-flash with thinking off.
defaults: [deepseek-flash, _self_]
reasoning: off
