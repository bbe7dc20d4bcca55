"""Files and arguments to the model: builds, reproducers, grids and their cells."""
