"""How each ATen op is written in frit's ops. Importing a family fills the table."""

from frit._torch.lowering import (
    creation,
    images,
    indexing,
    layers,
    pointwise,
    products,
    reductions,
    views,
)

__all__ = [
    "creation",
    "images",
    "indexing",
    "layers",
    "pointwise",
    "products",
    "reductions",
    "views",
]
