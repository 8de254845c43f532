# The released network: 9,374,274 parameters.
name: pwcnet
# The release has no normalisation. Our experiments turn it on, since training can stall without it.
normalize_features: false
