"""From the columns of a raw table to points: kinds, features and the encoder."""
