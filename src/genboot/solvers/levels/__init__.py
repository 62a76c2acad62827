"""The solver for a factor with many levels, whose block of the Hessian is diagonal."""
