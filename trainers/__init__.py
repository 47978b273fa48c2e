"""The methods, one to a file. The registry imports every module of this package."""
