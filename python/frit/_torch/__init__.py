"""Everything that imports PyTorch. `explain` and `report` can be imported without it."""
