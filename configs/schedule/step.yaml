# The rate is multiplied by the factor at each milestone.
# These are the paper's long schedule, for 1.2M steps.
name: step
milestones: [400000, 600000, 800000, 1000000]
factor: 0.5
