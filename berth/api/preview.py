"""The API server's answer on a pod's replacement. It is kept in memory only, under the pod's name and UID."""

from berth.api.core import ResourceQuota
from berth.api.meta import Object
from berth.api.pod import Pod


class Preview(Object, frozen=True):
    replacement: Pod = Pod()
    """As admission returned it, or else an estimate from the template."""
    generation: int = 0
    """That of the controller whose template was tried."""
    job: str = ""
    """The UID of the job that asked, if one did."""
    refusal: str = ""
    """In the API server's words."""
    passes: bool = False
    """Whether the refusal is a failure that may pass, and no verdict on the pod."""
    over_quota: str = ""
    """A refusal that counts the old pod too, and so rules out only a second copy."""
    other_quota: ResourceQuota | None = None
    """As much as that refusal tells of a quota that is no ResourceQuota, such as one over several namespaces."""
    unchecked: tuple[str, ...] = ()
    admitted: bool = False
    unwritable: str = ""
    """Why Berth could not annotate the old pod, and so could not record the claim of the new one."""
