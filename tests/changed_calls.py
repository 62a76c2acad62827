"""Calls that gave another model in format 1, whose files are in saved/format-1/changed."""

import jax.numpy as jnp
import numpy as np

import genboot as gb


def squared_error(theta, row):
    return (row["age"] - theta[0] - theta[1] * jnp.log(row["income"])) ** 2


def model_for(name):
    votes = gb.datasets.load("anes96").head(200)
    votes["gap"] = votes.TVnews.where(votes.age < 70)
    if name == "dot":
        return gb.Model("age ~ .", votes[["age", "selfLR", "popul"]], cluster="popul")
    if name == "spline":
        return gb.Model("gap ~ bs(age, df=5) + C(vote)", votes)
    if name == "proportions":
        table = votes.groupby("age").vote.agg(["mean", "size"]).reset_index()
        return gb.Model("mean ~ age", table, "binomial", case_weights="size")
    if name == "ties":
        votes["time"] = (votes.age / 10 + votes.income) - votes.income
        return gb.Model("time + vote ~ selfLR", votes, gb.Cox(strata="educ"))
    if name == "origin":
        return gb.Model("age ~ selfLR + stamp", votes.assign(stamp=1.7e9 + votes.income))
    return gb.Model.from_loss(squared_error, votes[["age", "income"]], np.zeros(2))
