"""A bootstrap result as a description and arrays, and back."""

from typing import Any

from genboot import storage
from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.inference.sample import Inner, Sample, Widening
from genboot.inference.survey import SurveySample
from genboot.model.model import Model
from genboot.model.short_panels import by_levels
from genboot.procedures.bootstrap.replicates import Replicates
from genboot.procedures.runner import Runner
from genboot.result import Packed
from genboot.solvers import Solutions, exact_solver
from genboot.weights import Plan


def pack_sample(sample: Sample) -> Packed:
    arrays = {name: getattr(sample, name) for name in ("estimate", "draws", "resolution")}
    optional = {name: getattr(sample, name) for name in ("acceleration", "withheld", "reached")}
    arrays |= {name: array for name, array in optional.items() if array is not None}
    description: dict[str, Any] = {"skewness": sample.skewness, "n_inner": sample.n_inner}
    if sample.inner:
        arrays |= storage.under("inner", vars(sample.inner))
    if sample.widening:
        description["widening"] = flags = vars(sample.widening).copy()
        arrays |= storage.under(
            "widening", {name: flags.pop(name) for name in ("df", "ratio", "trust")}
        )
    if isinstance(sample, SurveySample):
        description["mse"], arrays["factors"] = sample.mse, sample.factors
    return description, arrays


def unpack_sample(description: dict[str, Any], arrays: dict[str, Array]) -> Sample:
    own: dict[str, Any] = description | {
        name: array for name, array in arrays.items() if "/" not in name
    }
    own["draws"].flags.writeable = False
    if own["n_inner"]:
        own["inner"] = Inner(**storage.within("inner", arrays))
    if "widening" in own:
        own["widening"] = Widening(**own["widening"] | storage.within("widening", arrays))
    return (SurveySample if "factors" in own else Sample)(**own)


def pack_replicates(replicates: Replicates) -> Packed:
    runner = replicates.runner
    description = {
        "demand": runner.plan.describe(),
        "n_inner": replicates.n_inner,
        "automatic": replicates.automatic,
        "by_levels": runner.exact.model.drawn_whole is not None,
        "checks_extremes": runner.fallback is not None,
    }
    arrays = storage.under("solutions", vars(replicates.solutions))
    arrays |= storage.under("demand", runner.plan.arrays())
    if runner.generator:
        description["generator"], network = runner.generator.packed()
        arrays |= storage.under("generator", network)
    return description, arrays


def unpack_replicates(
    model: Model, description: dict[str, Any], arrays: dict[str, Array]
) -> Replicates:
    exact = exact_solver(model := by_levels(model) if description.get("by_levels") else model)
    plan = Plan.restored(model, description["demand"], storage.within("demand", arrays), exact.eta)
    if model.lam not in (None, lam := plan.grid[0].lam):
        raise GenbootError(f"The result is for another model. Use model.replace(lam={lam!r}).")
    runner = Runner(exact, plan)
    if "generator" in description:
        from genboot.procedures.train import unpacked

        generator = unpacked(model, description["generator"], storage.within("generator", arrays))
        fallback = plan if description["checks_extremes"] else None
        runner = Runner(generator.problem.exact, plan, generator, fallback)
    solutions = Solutions(**storage.within("solutions", arrays))
    return Replicates(
        runner, solutions, description["n_inner"], description.get("automatic", False)
    )
