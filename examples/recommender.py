"""Recommend items from what similar users liked, on a made-up sparse user-item matrix."""

import numpy as np
from scipy import sparse

import nearkin

# 20,000 users each like 15 of 5,000 items, mostly from their own one of 50 genres.
random = np.random.default_rng(0)
tastes = random.integers(0, 50, 20_000)
users = np.arange(len(tastes)).repeat(15)
genres = np.where(
    random.random(len(users)) < 0.8, tastes[users], random.integers(0, 50, len(users))
)
items = genres * 100 + random.integers(0, 100, len(users))
likes = sparse.csr_array((np.ones(len(users)), (users, items))).sign()

user = 0
distances, similar = nearkin.Index(likes, metric="cosine").query(likes[[user]], k=50)
scores = (1 - distances[0]) @ likes[similar[0]]
scores[likes[[user]].indices] = 0  # nothing that they already have
best = np.argsort(-scores)[:5]
print(f"User {user} prefers genre {tastes[user]}.")
print(f"Recommended items {best.tolist()}, from genres {(best // 100).tolist()}.")
