"""Every registered attack and defense, as settings name them."""

from fl_modules.attacks import ATTACKS
from fl_modules.defenses import DEFENSES

WRAPPERS = [
    {"name": "search", "attack": "lie"},
    {"name": "search", "attack": "label_flip", "harm": "opposition"},
    {"name": "noisy", "attack": {"name": "search", "attack": "fe"}},
    {"name": "scheduled", "attack": "backdoor", "start": 1, "idle": 1},
    {"name": "split", "attack": "lie"},
    {"name": "framing", "attack": "fe"},
    {"name": "blended", "attack": "lie"},
    {"name": "opportunist", "attack": "fe", "share": 0.2},
    {"name": "lone", "attack": "sign_flip"},
]
ALL_ATTACKS = [*(name for name in ATTACKS.names() if name not in {spec["name"] for spec in WRAPPERS}), *WRAPPERS]
ALL_DEFENSES = [
    *DEFENSES.names(),
    {"name": "ag_multikrum", "decay": 0.5},
    {"name": "fldetector", "start": 1, "window": 2},
    {"chain": ["arc", "ag_nnm", "trimmed_mean"]},
    {"chain": ["bucketing", "median"]},
]
