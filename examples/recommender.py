"""Serve recommendations from matrix factors, on made-up likes."""

import tempfile

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import svds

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

# A user's score for an item is the inner product of their factors.
left, strengths, right = svds(likes, k=50, random_state=0)
user_factors, item_factors = left * strengths, right.T
catalogue = 70_000 + np.arange(likes.shape[1])  # the shop's own ids

with tempfile.TemporaryDirectory() as folder:
    built = nearkin.Index(item_factors.astype(np.float16), "inner_product", ids=catalogue)
    built.save(f"{folder}/items.nearkin")
    index = nearkin.load(f"{folder}/items.nearkin", mmap=True)  # as each worker would

    user = 0
    in_stock = catalogue[random.random(len(catalogue)) < 0.9]
    unseen = np.setdiff1d(in_stock, catalogue[likes[[user]].indices])
    distances, best = index.query(user_factors[[user]], k=5, allowed=unseen)
    print(f"User {user} prefers genre {tastes[user]}.")
    print(f"Recommended {best[0].tolist()}, from genres {(best[0] % 70_000 // 100).tolist()}.")
    print(f"Their scores are {(-distances[0]).round(2).tolist()}.")

    # The best one sells out, and a new item much like the second arrives.
    index.remove(best[0, 0])
    index.add(1.5 * index.stored_rows(best[0, 1]), ids=[99_000])
    now = index.query(user_factors[[user]], k=1, allowed=[*unseen, 99_000]).indices
    print(f"Now the best is {now.item()}.")
    del index  # Windows cannot delete a file while it is mapped
