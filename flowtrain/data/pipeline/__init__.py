"""From the samples of a data set to an augmented batch on the device. A training pair takes these steps:

1. mixture.py joins the run's data sets, sampler.py picks each step's pairs, and loader.py reads them.
2. augment_params.py draws each sample's augmentation, as a few numbers.
3. batch.py collates the samples and those numbers into a RawBatch.
4. augmentation.py applies the numbers on the device, which gives the network's Batch.

With loader workers, steps 1 to 3 run in other processes (workers.py, shared_batches.py).
"""
