# Both passes of MPI Sintel: in equal shares for training, and one after the other for scoring.
name: mixture
sets: [sintel_clean, sintel_final]
weights: []
root: null
