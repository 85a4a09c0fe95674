"""Labels surveys of any size with an exported model. Only `export` imports Jittor, when it is called."""

from jsparse.survey.labeller import export
from jsparse.survey.run import Report, label

__all__ = ["export", "label", "Report"]
