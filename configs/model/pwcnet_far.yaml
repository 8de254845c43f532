# A wide search finds small, fast objects, and the finest level is cheap.
name: pwcnet_far
normalize_features: true
