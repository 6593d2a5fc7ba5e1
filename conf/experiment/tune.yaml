# @package _global_
# Tunes temperature and persona with Optuna: dsh-runner +experiment=tune
# It needs the extra: pip install 'dsh-runner[optuna]'
defaults:
  - override /pipeline: evaluate
  - override /hydra/sweeper: optuna

objective: score/correct

hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 12
    n_jobs: 4 # trials in a round
    max_failure_rate: 0.5
    sampler:
      n_startup_trials: 4
    params:
      persona: choice(analyst, critic, executive)
      model.temperature: interval(0.0, 1.0)
