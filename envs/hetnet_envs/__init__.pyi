# The public names. lazy_loader reads this file, and so do type checkers.
from .entities import Entities as Entities, Pointer as Pointer
from .interface import Observation as Observation, TeamEnv as TeamEnv, Transition as Transition
from .registry import make as make, parallel_env as parallel_env
from .sets import BoundedGraph as BoundedGraph, BoundedSequence as BoundedSequence
from .support.errors import BadInputError as BadInputError, EnvironmentFault as EnvironmentFault
from .tasks.task import Outcome as Outcome, Task as Task
from .team import AgentClass as AgentClass, Team as Team
