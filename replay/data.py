"""What to evaluate on."""

from dataclasses import dataclass, field

from liverecall.events.files.descriptions import Descriptions
from liverecall.events.files.log import Log
from liverecall.model.settings import ListSettings

DEPTH = 100  # of the lists that are scored


@dataclass
class EvaluationData:
    log: Log
    test_from: int
    test_until: int
    items: Descriptions = field(default_factory=Descriptions)
    users: Descriptions = field(default_factory=Descriptions)
    lists: ListSettings = field(default_factory=ListSettings)
    frozen: bool = False  # nothing is learned or counted once the test begins
