"""From a data set's declaration to its split and its images."""
