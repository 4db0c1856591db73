"""`byzlab stage`: one stage, as `dvc.yaml` calls it."""

from argparse import Namespace

from fl_modules.errors import InputError, unknown

from ..stages import FOR_ALL, PER_STUDY
from .options import open_project


def main(arguments: Namespace) -> None:
    name, study = arguments.stage, arguments.study
    if name not in FOR_ALL | PER_STUDY:
        raise unknown("stage", name, FOR_ALL | PER_STUDY)
    if (name in PER_STUDY) != bool(study):
        raise InputError(f"the stage {name} takes {'a' if name in PER_STUDY else 'no'} study")
    if study:
        PER_STUDY[name].work(open_project(arguments), study)
    else:
        FOR_ALL[name](open_project(arguments))
