# The public names. lazy_loader reads this file, and so do type checkers.
from .interface import Observation as Observation
from .interface import TeamEnv as TeamEnv
from .interface import Transition as Transition
from .registry import make as make
from .registry import parallel_env as parallel_env
from .sets import BoundedSequence as BoundedSequence
from .support.errors import BadInputError as BadInputError
from .support.errors import EnvironmentFault as EnvironmentFault
from .team import AgentClass as AgentClass
from .team import Team as Team
