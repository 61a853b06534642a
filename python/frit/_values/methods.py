"""Importing this gives `Value` the methods that are built on it: the ops, and indexing."""

from frit import _ops as ops
from frit._values import METHODS, Value
from frit._values.indexing import subscript

METHODS.update({name: getattr(ops, name) for name in ops.NAMES})
Value.__getitem__ = subscript
