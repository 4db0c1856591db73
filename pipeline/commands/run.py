"""`byzlab run`: all the stages in one process, without DVC."""

from argparse import Namespace

from .. import stages
from .options import open_project, studies_of


def main(arguments: Namespace) -> None:
    project = open_project(arguments)
    stages.run(project, studies_of(arguments, project), arguments.only)
