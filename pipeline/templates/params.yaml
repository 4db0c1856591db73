# A list is an axis of the grid. `byzlab list settings` shows every setting, with its default.

# The studies that `dvc repro` regenerates.
run: [quick]

studies:
  # On scikit-learn's digits, which need no download: 100 clients, of which 10 take part in each round.
  quick:
    dataset: digits
    defense: [none, multikrum, ag_multikrum, auror, ag_auror, ideal]
    attack: [lie, fe]
    byzantine: [10, 20, 30]
    seed: [0, 1, 2]
    rounds: 50
