"""The data sets, one declaration to a file. The registry imports every module of this package."""
