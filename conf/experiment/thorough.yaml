# @package _global_
# A named set of choices: dsh-runner +experiment=thorough
defaults:
  - override /model: deepseek-reasoner
  - override /persona: critic

budget:
  usd: 2
