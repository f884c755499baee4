"""Find similar documents by TF-IDF, among the manuals of scikit-learn's estimators."""

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils import all_estimators

import nearkin

names, manuals = zip(*((name, kind.__doc__) for name, kind in all_estimators()), strict=True)
words = TfidfVectorizer(stop_words="english", sublinear_tf=True)
index = nearkin.Index(words.fit_transform(manuals), metric="cosine")

question = "complete missing values using the nearest neighbors"
distances, found = index.query(words.transform([question]), k=3)
for distance, row in zip(distances[0], found[0], strict=True):
    print(f"{distance:.2f}  {names[row]}")
