"""From a scene to a class map, with its confidence, its areas and the places to label next."""
