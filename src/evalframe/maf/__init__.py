"""A bridge to Microsoft Agent Framework's own evaluation, in both directions."""

from evalframe.maf._evaluator import evaluator
from evalframe.maf._export import to_eval_results
from evalframe.maf._import import from_eval_results
from evalframe.maf._metric import metric

__all__ = ["evaluator", "from_eval_results", "metric", "to_eval_results"]
