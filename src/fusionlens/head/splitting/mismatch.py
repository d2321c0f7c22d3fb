"""Tell a model that was given the wrong arguments from a fault of the machine or of the model's own code.

PyTorch raises a `RuntimeError` for all three, so only the message tells them apart.
"""

import re

from fusionlens.head.faults import is_machine_fault

_WRONG_ARGUMENTS = re.compile(
    r"\b(shapes?|sizes?|dimensions?|\dD|channels|dtypes?|scalar types?|input type|arguments?)\b"
    r"|index out of range|values to unpack|'(dict|list|tuple)' object",
    re.IGNORECASE,
)


def is_argument_mismatch(error: Exception) -> bool:
    """Whether a model raised `error` because its arguments have the wrong number, names, shapes or types.

    >>> is_argument_mismatch(RuntimeError("mat1 and mat2 shapes cannot be multiplied (8x3 and 4x6)"))
    True
    >>> is_argument_mismatch(ZeroDivisionError("division by zero"))
    False
    """
    if is_machine_fault(error):
        return False
    if isinstance(error, KeyError):  # the model looked for an entry that its dictionary of inputs lacks
        return True
    return bool(_WRONG_ARGUMENTS.search(str(error)))
