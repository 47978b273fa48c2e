"""The papers' protocols, the grids of runs behind their tables, and the ways to get those runs done."""
