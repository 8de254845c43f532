# The network of flowtrain-base. A wide search finds fast objects, and its finest level is cheap.
name: pwcnet_far
normalize_features: true
