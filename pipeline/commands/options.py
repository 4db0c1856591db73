"""What several commands' arguments have in common."""

from argparse import Namespace

from ..project.folder import Project


def open_project(arguments: Namespace) -> Project:
    devices = getattr(arguments, "devices", None)
    if devices is None:
        return Project.open()
    if devices.isdigit():
        return Project.open(devices=int(devices))
    return Project.open(devices=devices.split(",") if ":" in devices else devices)


def studies_of(arguments: Namespace, project: Project) -> list[str]:
    return arguments.studies or project.params.run
