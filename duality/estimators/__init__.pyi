from .classifiers import SVC as SVC
from .classifiers import NuSVC as NuSVC
from .novelty import SVDD as SVDD
from .novelty import OneClassSVM as OneClassSVM
from .regressors import SVR as SVR
from .regressors import NuSVR as NuSVR
from .sgd import SGDClassifier as SGDClassifier
from .transductive import TransductiveSVC as TransductiveSVC
