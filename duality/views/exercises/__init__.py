"""Feedback on a student's answer, which names the wrong part and never reveals the solution.

No answer is stored. An answer is checked against the conditions that define it, or against a
value that is computed at run time and not shown. `...` stands for "not answered yet".
"""

from duality.views.exercises.checks import check_example, check_result, check_value
from duality.views.exercises.feedback import Feedback
from duality.views.exercises.optimum import check_optimal

__all__ = ["Feedback", "check_example", "check_optimal", "check_result", "check_value"]
