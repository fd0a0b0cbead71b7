"""Expected failures. Each message is one line that names the cause and, where there is one, the fix."""


class LiverecallError(Exception):
    """The root of every failure that is reported without a traceback."""


class InvalidEventError(LiverecallError):
    """A message that cannot be read as an event, an item or a profile."""


class InputFileError(LiverecallError):
    """A log, items or users file that cannot be read without guessing."""


class SettingsError(LiverecallError):
    """An unknown or impossible setting."""


class ModelStoreError(LiverecallError):
    """A model version that is missing, damaged or locked."""


class StateError(LiverecallError):
    """A user record or state folder that cannot be used."""


class BrokerError(LiverecallError):
    """Kafka cannot be reached, or its topics are not as they must be."""
