from .linear_models import Lasso as Lasso
from .linear_models import Logistic as Logistic
from .quadratic_programs import LP as LP
from .quadratic_programs import QP as QP
