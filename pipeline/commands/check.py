"""`byzlab check`: runs the contracts on a defense or an attack."""

import textwrap
from argparse import Namespace
from typing import Any

from fl_modules import contracts
from fl_modules.attacks import ATTACKS, Attack
from fl_modules.defenses import DEFENSES
from fl_modules.plugins import is_reference, load

from ..project.params import Document


def main(arguments: Namespace) -> int:
    return 0 if check(Document(arguments.component, "the component").data(), arguments.attack) else 1


def check(spec: Any, attack: bool) -> bool:
    """Prints each contract's outcome, and returns whether all hold."""
    name = str(spec.get("name", "") if isinstance(spec, dict) else spec)
    if is_reference(name) and not name.startswith("ag_"):
        attack |= isinstance(found := load(name), type) and issubclass(found, Attack)
    else:
        attack |= name in ATTACKS.names() and name not in DEFENSES.names()
    registry, promises = (ATTACKS, contracts.ATTACK_CONTRACTS) if attack else (DEFENSES, contracts.DEFENSE_CONTRACTS)
    outcomes = list(contracts.check(registry.resolve(spec), promises))
    for promise, problem in outcomes:
        print(f"FAIL  {promise}\n{textwrap.indent(problem, ' ' * 6)}" if problem else f"ok    {promise}")
    return not any(problem for _, problem in outcomes)
