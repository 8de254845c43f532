# PWC-Net+'s: the rate is halved ten times in a stage, and the next starts high again with a new optimizer.
name: step
stage_steps: 150000
stage_factors: [1.0] # each stage's first rate, as a share of optimizer.lr
milestones: [45000, 65000, 85000, 95000, 97500, 100000, 110000, 120000, 130000, 140000]
factor: 0.5
