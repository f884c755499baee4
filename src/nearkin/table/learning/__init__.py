"""Learning the distance and the vote. `docs/tables.md` describes the method.

Start at `plan.learn`. It cuts a `LearningSet` into folds. For each fold, `fold_models` fits an
additive model (`additive`, `ridge`), makes the `inputs`, and minimises the loss in `nca` with the
`optimizer`. Then `tuning` chooses the vote on the held-out rows.
"""
