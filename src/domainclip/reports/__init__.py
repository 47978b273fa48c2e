"""Tables and figures from the results of a grid's runs."""
