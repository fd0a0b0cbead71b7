"""Choosing how far an index searches: as little as still finds nearly all that exact search does."""

from liverecall.model.search.index import EXACT_UP_TO, Index, SearchPlan
from liverecall.model.search.topk import TopK, nothing_seen
from liverecall.model.vocabulary import Floats

_GOAL = 0.99
_LARGE, _LARGE_GOAL = 250_000, 0.98  # with more items than this, the last point of recall costs a third more search
_MARGINS = (-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 4.0)
_PROBES = (1, 2, 4, 8, 16, 32, 64, 128)
_ENOUGH_QUERIES = 20
_RECHECKED, _LEAST_RECHECKED = 48, 0.975
_DEPTH = 50


def calibrate(index: Index, queries: Floats) -> SearchPlan:
    """Give the index a plan, tried on these interests. With too few of them, it searches exactly."""
    plan, seen = SearchPlan(recall=1.0, eligible=index.eligible), nothing_seen(len(queries))
    if len(queries) >= _ENOUGH_QUERIES:
        exact, goal = index.search_exactly(queries, seen, _DEPTH), _LARGE_GOAL if plan.eligible > _LARGE else _GOAL

        def first_good(name: str, values: tuple[float, ...], least: float) -> SearchPlan:
            for value in values:
                index.use(trial := plan._replace(**{name: value}))  # type: ignore[arg-type]
                if (recall := agreement(index.search(queries, seen, _DEPTH), exact)) >= least:
                    return trial._replace(recall=recall)
            return plan

        plan = first_good("probes", _PROBES if plan.eligible > EXACT_UP_TO else (), goal + 0.005)
        if plan.eligible > _LARGE and not plan.probes and len(index.faiss_index):  # exact search would stall a worker
            plan = first_good("probes", _PROBES[-1:], 0)
        plan = first_good("margin", _MARGINS, goal)
    index.use(plan)
    return plan


def recheck(plan: SearchPlan, index: Index, queries: Floats) -> SearchPlan | None:
    """An earlier plan, if a few queries show that it still does nearly as well. They are too few to ask for more."""
    if len(queries) < _ENOUGH_QUERIES or not suits(plan, index):
        return None
    index.use(plan)
    some = queries[:: max(len(queries) // _RECHECKED, 1)]
    found, exact = (search(some, nothing_seen(len(some)), _DEPTH) for search in (index.search, index.search_exactly))
    return plan._replace(recall=recall) if (recall := agreement(found, exact)) >= _LEAST_RECHECKED else None


def suits(plan: SearchPlan, index: Index) -> bool:
    """Whether the index still has about the items that the plan was tried on."""
    return 0.9 * plan.eligible <= index.eligible <= 1.5 * plan.eligible


def agreement(found: TopK, exact: TopK) -> float:
    """The share of the exact lists' items that were found."""
    shared = (found.rows[:, :, None] == exact.rows[:, None]).any(axis=1)
    return float(shared[exact.rows > 0].mean()) if exact.rows.any() else 1.0
