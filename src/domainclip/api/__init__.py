"""What `import domainclip` offers. The commands call the same functions."""

from domainclip.api.fitting import fit
from domainclip.api.training import load, train
from domainclip.inference.evaluating import Report
from domainclip.inference.model import Model, Prediction

__all__ = ["Model", "Prediction", "Report", "fit", "load", "train"]
