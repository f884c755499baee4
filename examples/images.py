"""Find similar images among scikit-learn's handwritten digits, and draw them as text."""

import numpy as np
from sklearn.datasets import load_digits

import nearkin

digits = load_digits()
asked = 3
found = nearkin.Index(digits.data).query(None, k=5).indices[asked]

print(f"A {digits.target[asked]}, and its lookalikes: {digits.target[found].tolist()}")
shades = np.array(list(" .:*#"))[digits.images[[asked, *found]].astype(int) // 4]
for line in shades.swapaxes(0, 1):
    print("  ".join("".join(pixels) for pixels in line))
