"""`byzlab bench`: times byzlab against its baselines."""

from argparse import Namespace

from ..bench import bench


def main(arguments: Namespace) -> None:
    bench(arguments.parts, arguments.device, arguments.repeats, arguments.small)
