"""Keeps a trace true to what its function reads from outside its arguments.

While the function is traced, `watcher` follows each Python instruction that it runs, and `frames`
and `calls` work out the operands. `objects` and `arrays` turn each read of a global, a closure
cell, an attribute or an item into a step of `guards`. Each later call repeats those steps, and uses
the trace only if they find the same. An array that only frit's ops have read may have changed, or
be another: the steps find it, and it is an input of the call.
"""
