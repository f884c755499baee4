"""The models that `Imputer` keeps for each column."""
