"""Find similar molecules by the Tanimoto similarity of their fingerprints, which are made up."""

import numpy as np

import nearkin

# 50,000 molecules in 500 series. Each sets 40 of 2,048 bits for its scaffold, and 12 of its own.
random = np.random.default_rng(0)
series = random.integers(0, 500, 50_000)
scaffolds = random.integers(0, 2048, (500, 40))
features = np.c_[scaffolds[series], random.integers(0, 2048, (len(series), 12))]
bits = np.zeros((len(series), 2048), bool)
np.put_along_axis(bits, features, True, axis=1)
fingerprints = np.packbits(bits, axis=1)  # 256 bytes each, as toolkits export them

index = nearkin.Index(fingerprints[1:], "tanimoto", ids=np.arange(1, len(series)), packed=True)
distances, nearest = index.query(fingerprints[:1], k=5)
print(f"Molecule 0 is of series {series[0]}.")
print(f"The nearest are of series {series[nearest[0]].tolist()}.")
print(f"Their similarities are {(1 - distances[0]).round(2).tolist()}.")

(similar,) = index.query_radius(fingerprints[:1], r=1 - 0.55).indices
others = np.count_nonzero(series[1:] == series[0])
print(f"{len(similar)} have a similarity of 0.55 or more, and its series has {others} others.")
