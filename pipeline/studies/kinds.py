"""Opens a study as the kind that it is written as."""

from ..planning.grid import has_suite
from ..planning.planner import Planner
from .search_study import SearchStudy
from .study import Study
from .suite_study import SuiteStudy


def open_study(planner: Planner, name: str, referrers: tuple[str, ...] = ()) -> Study:
    written, chain = planner.project.study(name), (*referrers, name)
    kind = SuiteStudy if has_suite(written) else SearchStudy if "tune" in written else Study
    return kind(planner, name, lambda source: None if source in chain else open_study(planner, source, chain))
