"""Paddle's ops in terms of frit's, with Paddle's meanings. Importing this fills the table."""

from frit.paddle.lowering import indexing, layers, pointwise, reductions, views  # noqa: F401
