"""A bootstrap result as a description and arrays, and back."""

from typing import Any

from genboot import storage
from genboot.arrays import Array
from genboot.errors import GenbootError
from genboot.generator.demand import Demand
from genboot.inference.sample import Inner, Sample
from genboot.model.model import Model
from genboot.procedures.bootstrap.replicates import Replicates
from genboot.procedures.engine import Engine
from genboot.solvers.choose import exact_solver
from genboot.solvers.interface import Solutions

Packed = tuple[dict[str, Any], dict[str, Array]]


def pack_sample(sample: Sample) -> Packed:
    arrays = {name: getattr(sample, name) for name in ("estimate", "draws", "resolution")}
    optional = {name: getattr(sample, name) for name in ("acceleration", "withheld", "reached")}
    arrays |= {name: array for name, array in optional.items() if array is not None}
    if sample.inner:
        arrays |= storage.under("inner", vars(sample.inner))
    return {"skewness": sample.skewness, "n_inner": sample.n_inner}, arrays


def unpack_sample(description: dict[str, Any], arrays: dict[str, Array]) -> Sample:
    inner = Inner(**storage.within("inner", arrays)) if description["n_inner"] else None
    own: dict[str, Any] = {name: array for name, array in arrays.items() if "/" not in name}
    own["draws"].flags.writeable = False
    return Sample(**own, inner=inner, **description)


def pack_replicates(replicates: Replicates) -> Packed:
    engine = replicates.engine
    description = {
        "demand": engine.demand.describe(),
        "n_inner": replicates.n_inner,
        "checks_extremes": engine.fallback is not None,
    }
    arrays = storage.under("solutions", vars(replicates.solutions))
    arrays |= storage.under("demand", engine.demand.arrays())
    if engine.generator:
        description["generator"], network = engine.generator.packed()
        arrays |= storage.under("generator", network)
    return description, arrays


def unpack_replicates(
    model: Model, description: dict[str, Any], arrays: dict[str, Array]
) -> Replicates:
    demand = Demand.restored(model, description["demand"], storage.within("demand", arrays))
    if model.penalty is not None and model.lam != demand.grid[0]:
        raise GenbootError(
            f"The result is for another model: lam = {float(demand.grid[0])!r}, not {model.lam}."
        )
    engine = Engine(exact_solver(model), demand)
    if "generator" in description:
        from genboot.generator.generator import Generator

        network = storage.within("generator", arrays)
        generator = Generator.unpacked(model, description["generator"], network)
        fallback = demand if description["checks_extremes"] else None
        engine = Engine(generator.blueprint.exact, demand, generator, fallback)
    solutions = Solutions(**storage.within("solutions", arrays))
    return Replicates(engine, solutions, description["n_inner"])
